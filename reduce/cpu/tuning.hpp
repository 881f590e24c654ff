#pragma once

// Every threshold of the CPU engine, with its reason. routes.cpp says which loop each job reaches.
//
// All of them depend on sizes and types only, and never on the number of threads or on a timing.
// The order of additions is therefore the same on every run. Changing one can change the last bits
// of results, but nothing else.

#include <algorithm>
#include <bit>
#include <cstdint>

namespace keyreduce::detail::cpu::tuning {

// Choosing a route. The segment engine visits one group after another, and fills its vectors with
// the columns of a row. The next functions say when something else is faster.

/// A row of up to this many numbers is *narrow*. It would leave most lanes of a vector empty, and
/// sorting it into its group costs as much as adding several columns. Narrow rows are therefore
/// taken in the order of memory, by a scatter or by the loops of folds/narrow_softmax.hpp. Wider
/// rows repay the sort, because the accumulators of a group then stay in registers.
inline constexpr int max_narrow_width = 8;

constexpr bool is_narrow(std::int64_t width) { return width <= max_narrow_width; }

/// Returns whether the groups of a single column are long enough to fill vectors with consecutive
/// rows. Each group ends with a sum across the lanes, which a shorter group would not repay.
constexpr bool has_long_groups(std::int64_t rows, std::int64_t groups) {
    return rows >= 64 * groups;
}

/// Returns whether a scatter adds floats straight into its result. With fewer than two rows in the
/// average group, a separate array of wider accumulators would cost more than the additions do.
constexpr bool adds_in_place(std::int64_t rows, std::int64_t groups) { return rows < 2 * groups; }

/// Returns whether `by_index` reduces only the groups that have rows. This saves memory and not
/// time: the offsets or accumulators of all groups would take several times as much as the result.
constexpr bool is_mostly_empty(std::int64_t rows, std::int64_t groups) {
    return groups >= std::int64_t{1} << 24 && groups / 4 > rows;
}

/// Returns whether rows fill a vector of AVX-512, in lanes of that many bytes. Narrower rows would
/// get the same loops as with AVX2, so those are compiled only once.
constexpr bool needs_avx512(std::int64_t width, std::int64_t lane_bytes) {
    return width * lane_bytes >= 64;
}

/// Returns whether a variance takes tiles of four vectors instead of two. Each row then costs less
/// bookkeeping, but a narrower one would compute too many of its columns twice.
constexpr bool has_long_variance_tiles(std::int64_t width, std::int64_t lanes) {
    return width > 6 * lanes;
}

// Cutting work into tasks.

/// A task of fewer elements does not repay waking a thread.
inline constexpr std::int64_t min_task_elements = 16384;

/// This many tasks can balance a large machine. The limit also bounds the partial results of long
/// groups to a few megabytes. A fold keeps several accumulators per column, and so has fewer tasks.
inline constexpr std::int64_t max_tasks = 256;
inline constexpr std::int64_t max_fold_tasks = 128;

/// The fixed cost of visiting a row, in elements, for the segment engine and for a fold.
inline constexpr std::int64_t row_overhead = 4;
inline constexpr std::int64_t fold_row_overhead = 8;

/// A shorter piece of a long group would hold more bytes of a fold's states than it reads.
inline constexpr std::int64_t min_fold_piece_rows = 256;

/// The greatest numbers of columns and heads in one task of the segment engine. They are limited
/// because the task's partial sums lie on the stack.
inline constexpr std::int64_t max_task_columns = 8192;
inline constexpr std::int64_t max_task_heads = 32;

/// A row is cut into parts of at least about this many columns, because memory is read fastest in
/// long runs. A head of up to this many columns is never cut.
inline constexpr std::int64_t fine_columns = 1024;

/// The greatest number of tiles of columns in one task of a fold. Their states then fit in the
/// first-level cache.
inline constexpr std::int64_t max_fold_tiles = 16;

/// Returns the number of pieces into which a scatter cuts the rows of each batch. Each piece has
/// its own accumulators for all groups, and they are merged in order.
constexpr std::int64_t scatter_pieces(std::int64_t batches, std::int64_t rows, std::int64_t groups,
                                      std::int64_t width) {
    // Clearing and merging accumulators stays cheap if a piece has 8 rows per group. A second piece
    // is worth more than that, because two threads then need not both read the whole index.
    const std::int64_t by_groups = std::max<std::int64_t>(rows / (8 * groups), 2);
    const std::int64_t by_work = rows * width / min_task_elements;
    const std::int64_t most = std::min({by_groups, by_work, rows / groups, 64 / batches});
    // A power of two divides evenly among the usual numbers of threads.
    return std::max<std::int64_t>(
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most))), 1);
}

/// The pieces of a scatter are merged this many accumulators at a time, so that the totals stay in
/// the first-level cache.
inline constexpr std::int64_t scatter_merge_elements = 1024;

/// Copying the keys of a group is likely to miss the cache, so even this few groups repay a thread.
inline constexpr std::int64_t min_key_task_groups = 2048;

// Blocks of rows.

/// The accumulators of a vector loop hold this many bytes, which is four cache lines. A tile is
/// smaller if that would take more than half of the vector registers.
inline constexpr std::int64_t register_tile_bytes = 256;

/// Rows of up to this many columns are short: a block of them fits in the first-level cache.
inline constexpr std::int64_t short_row_columns = 256;

/// A fold takes this many rows, one tile of columns after another, before it goes on to the next
/// rows. They stay in the cache for all its passes.
inline constexpr std::int64_t fold_block_rows = 64;

/// The narrow softmax takes this many rows at a time. Its four buffers then stay in a core's
/// caches.
inline constexpr std::int64_t narrow_block_rows = 512;

/// A scatter reads and checks its index for a *stage* of this many rows at a time, with vector
/// instructions. The loops over those rows then need no checks, and do not depend on the type or
/// the strides of the index.
inline constexpr std::int64_t scatter_stage_rows = 256;

/// Grouping packs the keys of this many rows at a time, so that a row-major table is fetched only
/// once for all its columns.
inline constexpr std::int64_t key_block_rows = 1024;

/// The greatest number of bits in one pass of the radix sort. With this many, the counters and the
/// cache lines that are being filled stay in the core's own caches.
inline constexpr int max_digit_bits = 11;

/// A broadcast copies a row of at least this many bytes with `memcpy`. Its string instructions do
/// not read the target into the cache first.
inline constexpr std::int64_t min_memcpy_bytes = 2048;

// Prefetching.

/// An input of up to this many elements is likely to be in the cores' own caches, where prefetching
/// it would only cost time.
inline constexpr std::int64_t cached_elements = 1 << 17;

/// Returns whether a fold prefetches its rows. Narrow consecutive rows share cache lines, and need
/// no prefetching.
constexpr bool fold_prefetches(std::int64_t rows, std::int64_t width, bool consecutive) {
    return rows * width > cached_elements && !(consecutive && is_narrow(width));
}

/// The greatest distance, in rows, at which the segment engine prefetches. The exact distance
/// matters little. On Zen 3, with scattered rows of 64 floats, no distance from 8 to 48 rows is
/// faster.
inline constexpr std::int64_t max_rows_ahead = 20;

/// Returns how many rows ahead a copy prefetches, so that about four kilobytes are in flight.
constexpr std::int64_t rows_ahead(std::int64_t columns) {
    return std::clamp<std::int64_t>(1024 / columns, 2, max_rows_ahead);
}

/// A fold prefetches this many rows ahead. That exceeds a block, because the first tile of the next
/// block needs all its rows at once.
inline constexpr std::int64_t fold_rows_ahead = 96;

/// A core can read this many rows as concurrent streams from main memory. Rows of several tiles are
/// therefore read this many at a time.
inline constexpr std::int64_t streams = 8;

} // namespace keyreduce::detail::cpu::tuning
