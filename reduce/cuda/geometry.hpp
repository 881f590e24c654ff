#pragma once

// How work is divided among warps. The division depends only on sizes, which the host knows without
// waiting for the device. The order of floating-point operations therefore depends only on the
// input.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "reduce/portability.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cuda {

inline constexpr int warp_threads = 32;
inline constexpr int block_threads = 128;
inline constexpr int block_warps = block_threads / warp_threads;

/// The emulation lowers a few limits, so that even small tests reach the code beyond them.
#ifdef KEYREDUCE_SMALL_LIMITS
inline constexpr bool has_small_limits = true;
#else
inline constexpr bool has_small_limits = false;
#endif

/// A number of threads. It is a power of two, so that kernels divide by it with a shift.
struct Threads {
    int log2;

    KEYREDUCE_INLINE operator int() const { return 1 << log2; } // NOLINT(misc-explicit-*)

    /// Returns how many teams of this size a warp holds.
    KEYREDUCE_INLINE Threads per_warp() const { return {5 - log2}; }

    KEYREDUCE_INLINE Threads times(Threads other) const { return {log2 + other.log2}; }

    /// These two return the team that `thread` belongs to, and its position in that team.
    KEYREDUCE_INLINE int team_of(int thread) const { return thread >> log2; }
    KEYREDUCE_INLINE int position_of(int thread) const { return thread & ((1 << log2) - 1); }
};

/// Returns the least power of two that is at least `wanted`, capped at the power of two `most`.
inline Threads threads_for(std::int64_t wanted, int most = warp_threads) {
    const auto threads = static_cast<unsigned>(std::clamp<std::int64_t>(wanted, 1, most));
    return {std::countr_zero(std::bit_ceil(threads))};
}

/// The layout of work that needs only a number of warps.
struct WarpCount {
    std::int64_t warps;
};

/// A row is `packs` vectors, covered by `tiles` tiles of `across` neighbouring threads.
struct RowLayout {
    /// Threads that each take several vectors still read at least this many together, which is one
    /// line of the cache.
    static constexpr std::int64_t least_run = 8;

    std::int64_t packs;
    Threads across;
    std::int64_t tiles;

    /// Each thread of a tile takes up to `packs_per_thread` vectors.
    explicit RowLayout(std::int64_t row_packs, std::int64_t packs_per_thread = 1)
        : packs(row_packs),
          across(
              threads_for(std::max(std::min(packs, least_run), ceil_div(packs, packs_per_thread)))),
          tiles(ceil_div(packs, across * packs_per_thread)) {}

    /// Returns how many whole rows come before tile number `tile`.
    KEYREDUCE_INLINE std::int64_t row_of(std::int64_t tile) const {
        return tiles == 1 ? tile : tile / tiles;
    }
};

/// The layout of a map. A warp takes one tile of one wide row, or of several narrow rows.
struct MapLayout {
    static constexpr int packs_per_thread = 4;

    RowLayout row;
    std::int64_t warps;

    MapLayout(std::int64_t rows, std::int64_t packs)
        : row(packs, packs_per_thread),
          warps(ceil_div<std::int64_t>(rows, row.across.per_warp()) * row.tiles) {}
};

/// The layout of sums over columns. A team of `across` threads takes one head of one row.
struct RowSumLayout {
    static constexpr int packs_per_thread = 2;

    Threads across;
    std::int64_t items;
    std::int64_t warps;

    RowSumLayout(std::int64_t rows, std::int64_t heads, std::int64_t packs)
        : across(threads_for(ceil_div<std::int64_t>(packs, packs_per_thread))), items(rows * heads),
          warps(ceil_div<std::int64_t>(items, across.per_warp())) {}
};

/// Splits the number of a column in a whole row into a head and a column of that head.
struct Spot {
    std::int64_t head;
    std::int64_t column;

    KEYREDUCE_INLINE Spot(Shape shape, std::int64_t flat)
        : head(shape.heads == 1 ? 0 : flat / shape.width), column(flat - (head * shape.width)) {}
};

/// Returns `shape`. Only loaders with slots have several heads, so the others need no division.
template <class Loader> KEYREDUCE_INLINE Shape shape_for(Shape shape) {
    return {Loader::slots > 0 ? shape.heads : 1, shape.width};
}

/// The work of a reduction.
///
/// The entries are cut into `chunks` of `chunk_rows`. A group no longer than a chunk is *short*:
/// a team of `across * down` threads reduces it and stores the result. A *long* group is reduced a
/// chunk at a time, by a whole warp each, and merge_kernel.cuh merges those pieces. A chunk holds
/// at most two pieces: of a long group that reaches into it, and of one that starts in it.
struct ReduceLayout {
    RowLayout row;
    Threads down;
    std::int64_t chunk_rows;
    /// The number of chunks, or 0 if there are too few rows for any group to be long.
    std::int64_t chunks;
    /// The warps that work on chunks come first, those for short groups after them.
    std::int64_t chunk_warps;
    std::int64_t warps;

    /// A group is cut only if each of its threads would take more than `thread_rows` rows.
    ReduceLayout(std::int64_t rows, std::int64_t groups, std::int64_t packs,
                 std::int64_t thread_rows = 64)
        : row(packs), down(threads_for(rows / groups / 4, row.across.per_warp())),
          chunk_rows(
              std::max(thread_rows * down, ceil_div(rows, ceil_div(max_chunk_warps, row.tiles)))),
          chunks(rows > chunk_rows ? ceil_div(rows, chunk_rows) : 0),
          chunk_warps(chunks * row.tiles),
          warps(chunk_warps + (ceil_div<std::int64_t>(groups, team().per_warp()) * row.tiles)) {}

    /// Returns how many threads share a tile of a short group.
    KEYREDUCE_INLINE Threads team() const { return row.across.times(down); }

private:
    /// This is about twice the number of warps that the largest GPUs hold at once. It also bounds
    /// the scratch memory.
    static constexpr std::int64_t max_chunk_warps = 16384;
};

} // namespace keyreduce::detail::cuda
