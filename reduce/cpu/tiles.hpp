#pragma once

// How a row is covered with vector registers. Only for files that are compiled once per
// instruction set.

#include <cstdint>

#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The most accumulators in a tile: four cache lines' worth, if half the registers can hold that.
inline constexpr int max_packs = lesser(256 / register_bytes, 8);

/// `packs` vectors of `lanes` columns each, in two halves.
///
/// A half that would pass the end of the row moves back and overlaps its neighbour instead. It
/// then computes some columns twice, with the same result, and no width needs a scalar tail.
template <int lanes_, int packs_, bool largest_ = false> struct Tile {
    static constexpr int lanes = lanes_;
    static constexpr int packs = packs_;
    static constexpr bool largest = largest_;
    static constexpr std::int64_t columns = std::int64_t{lanes} * packs;
    static constexpr int half_packs = greater(packs / 2, 1);
    static constexpr std::int64_t half_columns = std::int64_t{lanes} * half_packs;

    std::int64_t start[2];

    /// How many tiles cover `width` columns. Only the largest is ever chosen for several turns.
    KEYREDUCE_INLINE static std::int64_t count(std::int64_t width) {
        return largest ? divide_up(width, columns) : 1;
    }

    /// The `index`-th tile of `range`.
    KEYREDUCE_INLINE Tile(Range range, std::int64_t index)
        : start{lesser(range.begin + (index * columns), range.end - half_columns),
                lesser(range.begin + (index * columns) + half_columns, range.end - half_columns)} {}

    template <class T> KEYREDUCE_INLINE T* in(T* row, int pack) const {
        return row + start[pack / half_packs] + (std::int64_t{pack % half_packs} * lanes);
    }

    KEYREDUCE_INLINE std::int64_t column(int pack) const {
        return start[pack / half_packs] + (std::int64_t{pack % half_packs} * lanes);
    }
};

/// The lanes of a whole tile. It is a pack too, whose loads and stores are `at` a tile.
template <class T, class Tile> struct Block {
    using Value = T;
    using Part = Pack<T, Tile::lanes>;

    Part parts[Tile::packs];

    /// The block whose part `i` is `make(i)`.
    template <class Make> KEYREDUCE_INLINE static Block from(Make make) {
        Block result;
#pragma GCC unroll 8
        for (int i = 0; i < Tile::packs; ++i) {
            result.parts[i] = make(i);
        }
        return result;
    }

    KEYREDUCE_INLINE static Block all(T value) {
        return from([&](int) { return Part::all(value); });
    }

    template <class Stored> KEYREDUCE_INLINE static Block load(const Stored* row, const Tile& at) {
        return from([&](int i) { return Part::load(at.in(row, i)); });
    }

    template <class Stored> KEYREDUCE_INLINE void store(Stored* row, const Tile& at) const {
#pragma GCC unroll 8
        for (int i = 0; i < Tile::packs; ++i) {
            parts[i].store(at.in(row, i));
        }
    }

    template <class To> KEYREDUCE_INLINE Block<To, Tile> as() const {
        return Block<To, Tile>::from([&](int i) { return parts[i].template as<To>(); });
    }

    template <class Function, class... Blocks>
    KEYREDUCE_INLINE static Block zip(Function function, const Blocks&... blocks) {
        return from([&](int i) { return Part::zip(function, blocks.parts[i]...); });
    }

    KEYREDUCE_INLINE Block root() const {
        return from([&](int i) { return parts[i].root(); });
    }
};

/// `combine(so_far, what the loader gives for a tile)`. Where the loader does not branch, it goes
/// a vector at a time, which needs fewer registers.
template <class Values, class Loader, class Cursor, class Tile, class Combine>
KEYREDUCE_INLINE Values take_tile(const Values& so_far, const Loader& loader, const Cursor& cursor,
                                  const Tile& at, Combine combine) {
    if constexpr (Loader::branches) {
        return combine(so_far, loader.template load<Values>(cursor, at));
    } else {
        return Values::from([&](int i) {
            return combine(so_far.parts[i],
                           loader.template load<typename Values::Part>(cursor, at.column(i)));
        });
    }
}

/// What a loader prefetches one tile with.
template <class Tile> struct Fetch {
    Tile at;

    template <class T> KEYREDUCE_INLINE void row(const T* start) const {
        constexpr int packs_per_line = greater<int>(1, 64 / (Tile::lanes * sizeof(T)));
#pragma GCC unroll 8
        for (int pack = 0; pack < Tile::packs; pack += packs_per_line) {
            prefetch_line(at.in(start, pack));
        }
        if constexpr (Tile::columns > 1) {
            // A row that starts within a cache line reaches into one more.
            prefetch_line(at.in(start, Tile::packs - 1) + (Tile::lanes - 1));
        }
    }

    KEYREDUCE_INLINE void element(const void* address) const { prefetch_line(address); }
};

template <int lanes, int packs, bool largest, int least_width, class Body>
KEYREDUCE_INLINE void with_tile_up_to(std::int64_t width, const Body& body) {
    constexpr int needs = packs > 2 ? (lanes * packs / 2) + 1 : lanes;
    if constexpr (lanes == 1) {
        body.template operator()<Tile<1, 1>>();
    } else if (width >= needs || least_width >= needs) {
        body.template operator()<Tile<lanes, packs, largest>>();
    } else if constexpr (least_width < needs) {
        with_tile_up_to<(packs > 2 ? lanes : lanes / 2), greater(packs / 2, 2), false, least_width>(
            width, body);
    }
}

/// Calls `body.operator()<Tile>()` with the smallest tile that covers `width` columns for `Loader`,
/// or else with the largest.
template <class Loader, int most_packs = Loader::branches ? 4 : max_packs, class Body>
KEYREDUCE_INLINE void with_tile(std::int64_t width, const Body& body) {
    with_tile_up_to<register_bytes / sizeof(typename Loader::Value), most_packs, true,
                    Loader::least_width>(width, body);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
