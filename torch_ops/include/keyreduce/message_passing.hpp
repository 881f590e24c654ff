#pragma once

/// \file
/// Messages flow from source to destination. Per-edge tensors are in the order in which the caller
/// listed the edges. `op` is "sum", "mean", "min" or "max", and a destination without edges gets 0.
/// The shapes behind the rows broadcast against each other, from the right.

#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"
#include "keyreduce/sparse_graph.hpp"

namespace keyreduce {

/// `out[dst] = op of edge_weight[e] * message(relation[type[e]], input[src])`.
///
/// `message` is "mul", "add" or "rotate": the complex product, where the last dimension holds the
/// real half and then the imaginary one.
KEYREDUCE_API at::Tensor rspmm(const SparseGraph& graph, const at::Tensor& relation,
                               const at::Tensor& input,
                               const std::optional<at::Tensor>& edge_weight = {},
                               std::string_view message = "mul", std::string_view op = "sum");

/// `rspmm` with the conventions of ULTRA and NBFNet. `edge_index[0]` is the output row. `sum` is
/// "add", "min" or "max", and `mul` is "mul" or "add". An empty row holds the largest finite value
/// under min and the lowest under max, and every tied edge gets the full gradient.
KEYREDUCE_API at::Tensor generalized_rspmm(const at::Tensor& edge_index,
                                           const at::Tensor& edge_type,
                                           const at::Tensor& edge_weight,
                                           const at::Tensor& relation, const at::Tensor& input,
                                           std::string_view sum = "add",
                                           std::string_view mul = "mul");

/// `out[dst] = op of message(node_data[src], edge_data[e])`.
///
/// `message` is "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs". A copy ignores the other
/// side.
KEYREDUCE_API at::Tensor gspmm(const SparseGraph& graph, std::string_view message,
                               std::string_view op, const std::optional<at::Tensor>& node_data,
                               const std::optional<at::Tensor>& edge_data);

/// `out[e] = message(lhs, rhs)`, where the rows of each belong to sources ("u"), destinations ("v")
/// or edges ("e"). `message` is as for `gspmm`, or "dot", which keeps a last dimension of 1.
KEYREDUCE_API at::Tensor gsddmm(const SparseGraph& graph, std::string_view message,
                                const std::optional<at::Tensor>& lhs,
                                const std::optional<at::Tensor>& rhs,
                                std::string_view lhs_target = "u",
                                std::string_view rhs_target = "v");

/// Returns the softmax of `scores [edges, ...]` over the edges into each destination. Where all
/// those scores are minus infinity, the result is 0.
KEYREDUCE_API at::Tensor edge_softmax(const SparseGraph& graph, const at::Tensor& scores);

} // namespace keyreduce
