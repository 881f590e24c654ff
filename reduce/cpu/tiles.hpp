#pragma once

// How a row is covered with vector registers. Only for files that are compiled once per
// instruction set.

#include <cstdint>
#include <utility>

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

    KEYREDUCE_INLINE SplitColumn column(int pack) const {
        return {start[pack / half_packs], (pack % half_packs) * lanes};
    }
};

/// Calls `visit(i)` for each `i` below `count`. Unlike in a loop, `i` is a constant from the start,
/// which is what lets the compiler keep an array in registers.
template <int count, class Visit> KEYREDUCE_INLINE void unrolled(Visit visit) {
    [&]<int... i>(std::integer_sequence<int, i...>) {
        (visit(std::integral_constant<int, i>()), ...);
    }(std::make_integer_sequence<int, count>());
}

/// The lanes of a whole tile. It is a pack too, whose loads and stores are `at` a tile.
template <class T, class Tile> struct Block {
    using Value = T;
    using Part = Pack<T, Tile::lanes>;

    Part parts[Tile::packs];

    /// The block whose part `i` is `make(i)`.
    template <class Make> KEYREDUCE_INLINE static Block from(Make make) {
        Block result;
        unrolled<Tile::packs>([&](auto i) { result.parts[i] = make(i); });
        return result;
    }

    KEYREDUCE_INLINE static Block all(T value) {
        return from([&](auto) { return Part::all(value); });
    }

    template <class Stored> KEYREDUCE_INLINE static Block load(const Stored* row, const Tile& at) {
        return from([&](auto i) { return Part::load(row, at.column(i)); });
    }

    template <class Stored> KEYREDUCE_INLINE void store(Stored* row, const Tile& at) const {
        unrolled<Tile::packs>([&](auto i) { parts[i].store(at.column(i).in(row)); });
    }

    template <class To> KEYREDUCE_INLINE Block<To, Tile> as() const {
        return Block<To, Tile>::from([&](auto i) { return parts[i].template as<To>(); });
    }

    template <class Function, class... Blocks>
    KEYREDUCE_INLINE static Block zip(Function function, const Blocks&... blocks) {
        return from([&](auto i) { return Part::zip(function, blocks.parts[i]...); });
    }

    KEYREDUCE_INLINE Block root() const {
        return from([&](auto i) { return parts[i].root(); });
    }
};

/// Calls `take(i, part)` with each vector that the loader gives for a tile. Where the loader does
/// not branch, it loads a vector at a time, which needs fewer registers.
template <class Loader, class Cursor, class Tile, class Take>
KEYREDUCE_INLINE void load_parts(const Loader& loader, const Cursor& cursor, std::int64_t head,
                                 const Tile& at, Take take) {
    using Values = Block<typename Loader::Value, Tile>;
    if constexpr (Loader::branches) {
        Values loaded = loader.template load<Values>(cursor, head, at);
        unrolled<Tile::packs>([&](auto i) { take(i, loaded.parts[i]); });
    } else {
        unrolled<Tile::packs>([&](auto i) {
            take(i, loader.template load<typename Values::Part>(cursor, head, at.column(i)));
        });
    }
}

/// What a loader prefetches one tile with.
template <class Tile> struct Fetch {
    Tile at;

    template <class T> KEYREDUCE_INLINE void operator()(const T* start) const {
        constexpr int packs_per_line = greater<int>(1, 64 / (Tile::lanes * sizeof(T)));
        unrolled<divide_up(Tile::packs, packs_per_line)>(
            [&](auto line) { prefetch_line(at.column(line * packs_per_line).in(start)); });
        if constexpr (Tile::columns > 1) {
            // A row that starts within a cache line reaches into one more.
            prefetch_line(at.column(Tile::packs - 1).in(start) + (Tile::lanes - 1));
        }
    }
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
/// or else with the largest. A branching loader of several operands needs registers of its own.
template <class Loader, int most_packs = Loader::branches && Loader::slots != 0 ? 4 : max_packs,
          class Body>
KEYREDUCE_INLINE void with_tile(std::int64_t width, const Body& body) {
    with_tile_up_to<register_bytes / sizeof(typename Loader::Value), most_packs, true,
                    Loader::least_width>(width, body);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
