#pragma once

// Converts between the public `SparseGraph` and the `Graph` that it holds.

#include <string_view>

#include "keyreduce/sparse_graph.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

struct GraphAccess {
    static SparseGraph wrap(Graph graph);

    /// Returns the `Graph`, with at least the `wanted` views. If `may_cache` allows it, the
    /// `SparseGraph` caches those views. It then also caches their partitioned forms, if node rows
    /// of `row_bytes` bytes would gain from them.
    static Graph get(const SparseGraph& graph, ViewSet wanted = 0, std::int64_t row_bytes = 0);
};

/// Returns the graph that an operator was given. Unlike `SparseGraph::from_tensors`, this does not
/// read the graph's edges. Each kernel checks what it uses.
SparseGraph graph_of_argument(at::TensorList argument);

/// Returns a square graph that shares the memory of `edge_index`, whose row `src_row` holds the
/// sources. If the tensor of `edge_type` is undefined, the graph has no types.
Graph graph_of_edge_index(const Named& edge_index, int src_row, const c10::SymInt& nodes,
                          const Named& edge_type, const std::optional<c10::SymInt>& num_types);

} // namespace keyreduce::detail
