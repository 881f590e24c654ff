#pragma once

// How a row is covered with vector registers. Only for files that are compiled once per
// instruction set.

#include <cstdint>

#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The most accumulators in a tile: four cache lines' worth, if half the registers can hold that.
inline constexpr int max_packs = lesser(256 / register_bytes, 8);

/// `packs` vectors of `lanes` columns each.
///
/// A vector that would pass the end of the row moves back and overlaps its neighbour instead. It
/// then computes some columns twice, with the same result, and no width needs a scalar tail.
template <int lanes_, int packs_> struct Tile {
    static constexpr int lanes = lanes_;
    static constexpr int packs = packs_;
    static constexpr std::int64_t columns = std::int64_t{lanes} * packs;

    static constexpr bool largest = packs == max_packs;

    std::int64_t column[packs];

    /// How many tiles cover `width` columns. Only the largest is ever chosen for several turns.
    KEYREDUCE_INLINE static std::int64_t count(std::int64_t width) {
        return largest ? divide_up(width, columns) : 1;
    }

    KEYREDUCE_INLINE Tile(std::int64_t begin, std::int64_t end) {
        for (int pack = 0; pack < packs; ++pack) {
            column[pack] = lesser(begin + (std::int64_t{pack} * lanes), end - lanes);
        }
    }
};

/// Calls `body.operator()<Tile>()` with the smallest tile that covers `width` columns of `Value`,
/// or else with the largest.
template <class Value, int lanes = register_bytes / sizeof(Value), int packs = max_packs,
          class Body>
KEYREDUCE_INLINE void with_tile(std::int64_t width, const Body& body) {
    if constexpr (lanes == 1) {
        body.template operator()<Tile<1, 1>>();
    } else if (packs > 2 ? width > lanes * packs / 2 : width >= lanes) {
        body.template operator()<Tile<lanes, packs>>();
    } else {
        with_tile<Value, (packs > 2 ? lanes : lanes / 2), greater(packs / 2, 2)>(width, body);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
