#pragma once

// How the CPU splits a traversal of the edges into passes, so that the rows that it gathers stay in
// the cache. A cost model chooses among the possible schedules.

#include <cstdint>

namespace keyreduce::detail::spmm {

/// Each partition rounds a sum once more, so this limit keeps sums within their stated accuracy.
inline constexpr std::int64_t max_partitions = 32;

/// A traversal makes one pass over the edges for each column tile and each partition.
struct Schedule {
    /// The number of columns in one pass, or 0 for all columns. Each tile of the gathered rows is
    /// first copied into contiguous memory. The output of a tiled dot must have the arithmetic
    /// type.
    std::int64_t tile = 0;
    /// The number of equally long ranges into which the gathered rows are cut. A pass visits the
    /// edges that read one range. The job's mapping then lists all its groups once for each range.
    std::int64_t partitions = 1;
};

/// The sizes from which the cost model estimates the time of a traversal.
struct TraversalSizes {
    std::int64_t edges = 0;
    std::int64_t groups = 0;
    /// The number of rows in the matrix that the edges gather from.
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t element_bytes = 4;
    /// Whether the traversal computes a dot per edge instead of a reduction per group.
    bool dot = false;
};

/// Returns how many bytes of gathered rows this machine can serve from its caches.
std::int64_t cache_budget();

/// Returns the number of partitions that suits wide rows. It reads only `edges`, `groups` and
/// `rows` from `sizes`, so that a graph needs only one partitioned layout for all widths and types.
std::int64_t best_partitions(TraversalSizes sizes, std::int64_t budget);

/// Returns the cheapest schedule that has either one partition or the `available` number of them. A
/// field of `fixed` that is not 0 overrides the model's choice.
Schedule best_schedule(const TraversalSizes& sizes, std::int64_t available, Schedule fixed,
                       std::int64_t budget);

} // namespace keyreduce::detail::spmm
