#pragma once

// The edges of a graph as a table with one column of ids per axis. The files of this folder sort
// and filter such tables on the CPU. All sizes must fit in int32, and no result depends on the
// number of threads.

#include <cstdint>
#include <span>

#include "reduce/cpu/validation.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cpu {

/// A column that is copied in another order. If `from` has the kind `entry`, it holds the positions
/// 0, 1, 2 and so on. It never has the kind `group`.
struct IdColumn {
    spmm::RowIds from;
    void* to;
};

/// Edges are moved this many at a time. Their places are found once, and stay in the first-level
/// cache while one column after another is copied.
inline constexpr std::int64_t block_edges = 2048;

/// Returns `visit(pointer)` for the int32 or int64 array of `ids`.
template <class Visit> auto with_ids(const spmm::RowIds& ids, Visit visit) {
    return ids.kind == spmm::RowIds::Kind::int32
               ? visit(static_cast<const std::int32_t*>(ids.data))
               : visit(static_cast<const std::int64_t*>(ids.data));
}

/// Returns whether the first `count` of `ids` lie in `[0, bound)`.
inline bool are_below(const spmm::RowIds& ids, std::int64_t count, std::int64_t bound,
                      int threads) {
    return with_ids(
        ids, [&](const auto* data) { return all_below(std::span(data, count), bound, threads); });
}

} // namespace keyreduce::detail::cpu
