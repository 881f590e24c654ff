#pragma once

// How the CPU orders a sweep so that the rows that it gathers stay in the cache, and the cost model
// that chooses.

#include <cstdint>

namespace keyreduce::detail::spmm {

/// Each partition rounds a sum once more, and more of them would break its accuracy.
inline constexpr std::int64_t max_partitions = 32;

struct Schedule {
    /// How many columns one pass over the edges takes, after copying them together. 0 for all.
    /// A dot with tiles must have a result of its arithmetic type.
    std::int64_t tile = 0;
    /// Into how many ranges of equal length the gathered rows are cut, with a pass for each. The
    /// job's mapping then has all its groups once for each range.
    std::int64_t partitions = 1;
};

/// What the cost model knows of a sweep.
struct TraversalSizes {
    std::int64_t edges = 0;
    std::int64_t groups = 0;
    /// The rows from which it gathers.
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t element_bytes = 4;
    bool dot = false;
};

/// The bytes of gathered rows that this machine serves from its caches.
std::int64_t cache_budget();

/// The number of partitions that suits wide rows. It ignores the columns and what follows them in
/// `sizes`, so that a graph need keep only one layout.
std::int64_t best_partitions(TraversalSizes sizes, std::int64_t budget);

/// The cheapest schedule, with either one partition or the `available` ones. What is not 0 in
/// `fixed` is taken as it is.
Schedule best_schedule(const TraversalSizes& sizes, std::int64_t available, Schedule fixed,
                       std::int64_t budget);

} // namespace keyreduce::detail::spmm
