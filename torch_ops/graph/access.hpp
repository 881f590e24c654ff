#pragma once

// The way between the public `SparseGraph` and the `Graph` that it holds.

#include <string_view>

#include "keyreduce/sparse_graph.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

struct GraphAccess {
    static SparseGraph wrap(Graph graph);

    /// The graph with at least `wanted`. The `SparseGraph` keeps those, if `may_cache` says so, and
    /// then also the partitions of those views that suit rows of `row_bytes`.
    static Graph get(const SparseGraph& graph, ViewSet wanted = 0, std::int64_t row_bytes = 0);
};

/// A square graph that shares the memory of `edge_index`, whose row `src_row` holds the sources.
/// An `edge_type` without a tensor is absent.
Graph graph_of_edge_index(const Named& edge_index, int src_row, const c10::SymInt& nodes,
                          const Named& edge_type, const std::optional<c10::SymInt>& num_types);

} // namespace keyreduce::detail
