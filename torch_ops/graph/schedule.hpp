#pragma once

// Which schedule a sweep over a graph gets, and which partitions the graph should keep for it. All
// of it needs real tensors.

#include <cstdint>

#include "spmm/schedule.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

/// The rows that a sweep gathers.
struct Gathered {
    /// Of all heads together. 0 if it gathers none.
    std::int64_t columns = 0;
    std::int64_t element_bytes = 4;
    bool dot = false;
    /// Whether it also reads a row per edge, which any other order would scatter.
    bool with_edge_rows = false;
};

spmm::Schedule schedule_of(const Graph& graph, Axis view, const Gathered& gathered);

/// The partitioned views that are there, or that no sweep would use.
ViewSet ready_partitions(const Graph& graph);

/// Derives those partitioned views among `views` that sweeps over rows of this many bytes can use.
void cache_partitions(Graph& graph, ViewSet views, std::int64_t row_bytes);

/// For `cache_partitions`: as wide as any rows that partitions help with.
inline constexpr std::int64_t wide_row_bytes = 4096;

} // namespace keyreduce::detail
