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

#ifndef KEYREDUCE_MAX_GRID_BLOCKS
// The emulation lowers this limit, so that even small tests make the kernels stride over their
// work.
#define KEYREDUCE_MAX_GRID_BLOCKS (1 << 24)
#endif
inline constexpr std::int64_t max_grid_blocks = KEYREDUCE_MAX_GRID_BLOCKS;

/// Returns the least power of two that is at least `wanted`, capped at the power of two `most`.
inline int threads_for(std::int64_t wanted, int most) {
    return static_cast<int>(
        std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(wanted, 1, most))));
}

/// A row is `packs` vectors, covered by `tiles` tiles of `across` neighbouring threads.
struct RowLayout {
    std::int64_t packs;
    int across;
    std::int64_t tiles;

    /// Each thread of a tile takes `packs_per_thread` vectors.
    explicit RowLayout(std::int64_t row_packs, int packs_per_thread = 1)
        : packs(row_packs), across(threads_for(packs, warp_threads)),
          tiles(ceil_div(packs, std::int64_t{across} * packs_per_thread)) {}
};

/// The layout of a map. A warp takes one tile of one wide row, or of several narrow rows.
struct MapLayout {
    static constexpr int packs_per_thread = 4;

    RowLayout row;
    std::int64_t warps;

    MapLayout(std::int64_t rows, std::int64_t packs)
        : row(packs, packs_per_thread),
          warps(ceil_div<std::int64_t>(rows, warp_threads / row.across) * row.tiles) {}
};

/// The layout of sums over columns. A team of `across` threads takes one head of one row.
struct RowSumLayout {
    int across;
    std::int64_t items;
    std::int64_t warps;

    RowSumLayout(std::int64_t rows, std::int64_t heads, std::int64_t packs)
        : across(threads_for(ceil_div<std::int64_t>(packs, 2), warp_threads)), items(rows * heads),
          warps(ceil_div<std::int64_t>(items, warp_threads / across)) {}
};

/// Splits the number of a column in a whole row into a head and a column of that head.
struct Spot {
    std::int64_t head;
    std::int64_t column;

    KEYREDUCE_INLINE Spot(Shape shape, std::int64_t flat)
        : head(shape.heads == 1 ? 0 : flat / shape.width), column(flat - (head * shape.width)) {}
};

/// The work of a reduction.
///
/// The entries are cut into `chunks` of `chunk_rows`. A group no longer than a chunk is *short*:
/// a team of `across * down` threads reduces it and stores the result. A *long* group is reduced a
/// chunk at a time, by a whole warp each, and a second kernel merges those pieces. A chunk holds at
/// most two pieces: of a long group that reaches into it, and of one that starts in it.
struct ReduceLayout {
    RowLayout row;
    int down;
    std::int64_t chunk_rows;
    /// The number of chunks, or 0 if there are too few rows for any group to be long.
    std::int64_t chunks;
    /// The warps that work on chunks come first, those for short groups after them.
    std::int64_t chunk_warps;
    std::int64_t warps;

    ReduceLayout(std::int64_t rows, std::int64_t groups, std::int64_t packs)
        : row(packs), down(threads_for(rows / groups / 4, warp_threads / row.across)),
          chunk_rows(std::max(min_thread_rows * down,
                              ceil_div(rows, ceil_div(max_chunk_warps, row.tiles)))),
          chunks(rows > chunk_rows ? ceil_div(rows, chunk_rows) : 0),
          chunk_warps(chunks * row.tiles),
          warps(chunk_warps + (ceil_div<std::int64_t>(groups, teams()) * row.tiles)) {}

    /// Returns how many short groups one warp takes.
    KEYREDUCE_INLINE int teams() const { return warp_threads / (row.across * down); }

private:
    /// A group is worth cutting only if each of its threads would take more rows than this.
    static constexpr std::int64_t min_thread_rows = 64;
    /// This is about twice the number of warps that the largest GPUs hold at once. It also bounds
    /// the scratch memory.
    static constexpr std::int64_t max_chunk_warps = 16384;
};

} // namespace keyreduce::detail::cuda
