#pragma once

// How the columns of a row are covered with vector registers. Include this header only in files
// that are compiled once per instruction set.

#include <cstdint>

#include "reduce/cpu/isa.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The greatest number of vectors in a tile.
inline constexpr int max_packs =
    few_loops ? 2 : lesser<int>(tuning::register_tile_bytes / register_bytes, 8);

/// A step function: 64 zeros and then 64 ones. An unaligned load from it gives a mask of lanes. No
/// tile spans more than 64 columns, or moves back further than that.
template <class T> struct Step {
    T values[128]{};

    constexpr Step() {
        for (int i = 64; i < 128; ++i) {
            values[i] = 1;
        }
    }
};
template <class T> inline constexpr Step<T> step;

/// The columns that are processed together: `packs` vectors of `lanes` columns each, in two halves.
///
/// A half that would pass the end of the row moves back, and overlaps its neighbour instead. It
/// then computes some columns twice, with the same result, so no width needs a scalar tail loop.
/// `largest` marks a loader's largest tile, which is the only one that is repeated along a row.
template <int lanes_, int packs_, bool largest_ = false> struct Tile {
    static constexpr int lanes = lanes_;
    static constexpr int packs = packs_;
    static constexpr bool largest = largest_;
    static constexpr std::int64_t columns = std::int64_t{lanes} * packs;
    static constexpr int half_packs = greater(packs / 2, 1);
    static constexpr std::int64_t half_columns = std::int64_t{lanes} * half_packs;

    /// The first column of each half.
    std::int64_t start[2];
    /// The first column that no earlier tile holds.
    std::int64_t first;

    /// Returns how many tiles cover `width` columns. A smaller tile is chosen only if one is
    /// enough.
    KEYREDUCE_INLINE static std::int64_t count(std::int64_t width) {
        return largest ? ceil_div(width, columns) : 1;
    }

    /// Makes the tile at position `index` among those that cover `range`.
    KEYREDUCE_INLINE Tile(Range range, std::int64_t index)
        : start{lesser(range.begin + (index * columns), range.end - half_columns),
                lesser(range.begin + (index * columns) + half_columns, range.end - half_columns)},
          first(range.begin + (index * columns)) {}

    /// Returns whether a half has moved back, so that some columns are covered twice.
    KEYREDUCE_INLINE bool overlaps() const { return packs > 1 && start[1] != first + half_columns; }

    /// Returns a mask for vector `pack`, with 1 in the lanes whose column is at least `least` and 0
    /// in the others.
    template <class T>
    KEYREDUCE_INLINE Pack<T, lanes> lanes_from(std::int64_t least, int pack) const {
        return Pack<T, lanes>::load(step<T>.values + (64 + column(pack).start - least),
                                    column(pack).offset);
    }

    /// Returns a mask for vector `pack`, with 1 in the lanes whose column no earlier vector covers.
    template <class T> KEYREDUCE_INLINE Pack<T, lanes> new_lanes(int pack) const {
        return lanes_from<T>(first + (pack / half_packs * half_columns), pack);
    }

    KEYREDUCE_INLINE SplitColumn column(int pack) const {
        return {start[pack / half_packs], (pack % half_packs) * lanes};
    }
};

/// The values of a whole tile, held in registers. This type is itself a pack, and the `at` of its
/// loads and stores is a `Tile`.
template <class T, class Tile> struct RegisterTile {
    using Value = T;
    using Part = Pack<T, Tile::lanes>;

    Part parts[Tile::packs];

    /// Returns the tile whose vector `i` is `make(i)`.
    template <class Make> KEYREDUCE_INLINE static RegisterTile from(Make make) {
        RegisterTile result;
        unrolled<Tile::packs>([&](auto i) { result.parts[i] = make(i); });
        return result;
    }

    KEYREDUCE_INLINE static RegisterTile all(T value) {
        return from([&](auto) { return Part::all(value); });
    }

    template <class Stored>
    KEYREDUCE_INLINE static RegisterTile load(const Stored* row, const Tile& at) {
        return from([&](auto i) { return Part::load(row, at.column(i)); });
    }

    template <class Stored> KEYREDUCE_INLINE void store(Stored* row, const Tile& at) const {
        unrolled<Tile::packs>([&](auto i) { parts[i].store(at.column(i).in(row)); });
    }

    template <class To> KEYREDUCE_INLINE RegisterTile<To, Tile> as() const {
        return RegisterTile<To, Tile>::from([&](auto i) { return parts[i].template as<To>(); });
    }

    template <class Function, class... Tiles>
    KEYREDUCE_INLINE static RegisterTile zip(Function function, const Tiles&... blocks) {
        return from([&](auto i) { return Part::zip(function, blocks.parts[i]...); });
    }

    KEYREDUCE_INLINE RegisterTile sqrt() const {
        return from([&](auto i) { return parts[i].sqrt(); });
    }
};

/// Calls `take(i, part)` with each vector that the loader gives for a tile. Where the loader does
/// not branch, it loads a vector at a time, which needs fewer registers.
template <class Loader, class Cursor, class Tile, class Take>
KEYREDUCE_INLINE void load_parts(const Loader& loader, const Cursor& cursor, std::int64_t head,
                                 const Tile& at, Take take) {
    using Values = RegisterTile<typename Loader::Value, Tile>;
    if constexpr (Loader::branches) {
        Values loaded = loader.template load<Values>(cursor, head, at);
        unrolled<Tile::packs>([&](auto i) { take(i, loaded.parts[i]); });
    } else {
        unrolled<Tile::packs>([&](auto i) {
            take(i, loader.template load<typename Values::Part>(cursor, head, at.column(i)));
        });
    }
}

/// Adds up the vectors of a tile, lane by lane. With `overlaps`, it leaves out the columns that an
/// earlier vector has covered.
template <class T, class Tile, bool overlaps> class ColumnSum {
public:
    using Part = Pack<T, Tile::lanes>;

    /// Adds one vector. The caller must pass the vectors in order, starting with `pack` 0.
    KEYREDUCE_INLINE void add(const Tile& at, int pack, Part part) {
        part = overlaps ? unless_zero(at.template new_lanes<T>(pack), part) : part;
        sums_[pack % accumulators] = pack < accumulators ? part : sums_[pack % accumulators] + part;
    }

    KEYREDUCE_INLINE Part lanes() const {
        return accumulators > 1 ? sums_[0] + sums_[accumulators - 1] : sums_[0];
    }

private:
    static constexpr int accumulators = lesser(Tile::packs, 2);

    Part sums_[accumulators]{};
};

/// Calls `body` with an empty `ColumnSum` that fits the tile.
template <class T, class Tile, class Body>
KEYREDUCE_INLINE void with_column_sum(const Tile& at, Body body) {
    if (at.overlaps()) {
        body(ColumnSum<T, Tile, true>());
    } else {
        body(ColumnSum<T, Tile, false>());
    }
}

/// Prefetches the cache lines of one tile of a row. Loaders receive it as their `fetch`.
template <class Tile> struct Fetch {
    Tile at;

    template <class T> KEYREDUCE_INLINE void operator()(const T* start) const {
        constexpr int packs_per_line = greater<int>(1, 64 / (Tile::lanes * sizeof(T)));
        unrolled<ceil_div(Tile::packs, packs_per_line)>(
            [&](auto line) { prefetch_line(at.column(line * packs_per_line).in(start)); });
        if constexpr (Tile::columns > 1) {
            // A row that starts within a cache line reaches into one more.
            prefetch_line(at.column(Tile::packs - 1).in(start) + (Tile::lanes - 1));
        }
    }
};

/// Tries the tile of `packs` vectors of `lanes` columns, and halves it as long as it is too wide
/// for `width`. Tiles that only a width below `least_width` would need are not compiled.
template <int lanes, int packs, bool largest, int least_width, class Body>
KEYREDUCE_INLINE void with_tile_up_to(std::int64_t width, const Body& body) {
    constexpr int needs = packs > 2 ? (lanes * packs / 2) + 1 : lanes;
    if constexpr (lanes == 1) {
        body.template operator()<Tile<1, 1, largest>>();
    } else if (width >= needs || least_width >= needs) {
        body.template operator()<Tile<lanes, packs, largest>>();
    } else if constexpr (least_width < needs) {
        with_tile_up_to<(packs > 2 ? lanes : lanes / 2), greater(packs / 2, 2), false, least_width>(
            width, body);
    }
}

/// Calls `body.operator()<Tile>()` with the smallest tile that covers `width` columns, or with the
/// largest tile if none does. `most_packs` is the size of the largest. It is smaller for a
/// branching loader of several operands, which needs registers of its own.
template <class Loader, int most_packs = Loader::branches && Loader::slots != 0 ? 4 : max_packs,
          class Body>
KEYREDUCE_INLINE void with_tile(std::int64_t width, const Body& body) {
    constexpr int lanes = register_bytes / sizeof(typename Loader::Value);
    if constexpr (requires { requires Loader::is_rare; }) {
        // Such a loader gets only the small tiles, to keep the build short.
        with_tile_up_to<few_loops ? 1 : lanes, 2, true, Loader::least_width>(width, body);
    } else {
        with_tile_up_to<lanes, most_packs, true, Loader::least_width>(width, body);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
