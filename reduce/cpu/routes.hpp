#pragma once

// The choices among the CPU's ways to reduce rows. The engine of engine.hpp visits one group after
// another, and fills its vectors with the columns of a row. Narrow rows leave those vectors empty,
// and cost far less to add than to sort, so they have routes of their own.
//
// Every choice here depends on sizes and types only, and never on the number of threads. The order
// of additions is therefore the same on every run.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/cpu/scatter/scatter.hpp"
#include "reduce/folds/jobs.hpp"
#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Returns whether rows are scattered instead of sorted into groups. Sorting costs as much as
/// scattering several columns. Wider rows repay it, since their accumulators then stay in
/// registers.
constexpr bool is_narrow(std::int64_t width) { return width <= 8; }

/// Returns whether the groups of a single column are long enough to fill vectors with consecutive
/// rows. Each group ends with a sum across the lanes, which a shorter group would not repay.
constexpr bool has_long_groups(std::int64_t rows, std::int64_t groups) {
    return rows >= 64 * groups;
}

/// Returns whether a scatter keeps accumulators only for the groups that have rows, and finds them
/// in a hash table. That costs as much per row as clearing and storing about 16 accumulators.
constexpr bool is_sparse(std::int64_t rows, std::int64_t groups) {
    return groups >= 4096 && groups > 16 * rows;
}

/// Returns whether a sum of floats adds straight into its result. With fewer than two rows in the
/// average group, a separate array of wider accumulators would cost more than the additions do.
constexpr bool adds_in_place(std::int64_t rows, std::int64_t groups) { return rows < 2 * groups; }

/// A task of fewer elements does not repay waking a thread.
inline constexpr std::int64_t min_scatter_elements = 16384;

/// Returns the number of pieces into which a scatter cuts the rows of each batch. Each piece has
/// its own accumulators, and they are merged in order.
constexpr std::int64_t scatter_pieces(const ScatterSizes& sizes) {
    const auto [batches, rows, groups, width] = sizes;
    // Clearing and merging accumulators stays cheap if a piece has 8 rows per group. A second piece
    // is worth more than that, because two threads then need not both read the whole index.
    const std::int64_t by_groups = std::max<std::int64_t>(rows / (8 * groups), 2);
    const std::int64_t by_work = rows * width / min_scatter_elements;
    const std::int64_t most = std::min({by_groups, by_work, rows / groups, 64 / batches});
    // A power of two divides evenly among the usual numbers of threads.
    return std::max<std::int64_t>(
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most))), 1);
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

/// Returns whether the var, std, min or max of unsorted float32 rows keeps a table for its gradient
/// (`TabulatedGradientJob`). That pays if the rows are too many for the caches. The table, of up to
/// 16 bytes per group and column, must fit in the shared cache and be far smaller than the rows.
constexpr bool keeps_table(std::int64_t rows, std::int64_t groups, std::int64_t width) {
    return rows * width >= 1 << 20 && groups * width <= 1 << 20 && rows >= 32 * groups;
}

/// Returns whether a fold prefetches its rows. That only costs time if they are likely to be in the
/// cores' own caches, or are narrow and consecutive, so that several share a cache line.
constexpr bool fold_prefetches(const GroupedRows& rows) {
    return rows.mapping.rows * rows.width > 1 << 17 &&
           (rows.order.data != nullptr || !is_narrow(rows.width));
}

/// Runs a job over a mapping by the fastest route. The contract is that of `Kernels::run`.
void run_by_best_route(const Job& job, const Kernels& kernels, int threads);

} // namespace keyreduce::detail::cpu
