#pragma once

// The edge product is the one primitive behind all message passing. At each edge it computes a
// *message* from one row of each operand. That row belongs to the edge's source, to its
// destination, to its type or to the edge itself. The messages are then aggregated along a target
// axis:
//
//   out[i] = aggregation, over the edges e with the id i on the target axis, of message(e)
//
// derivatives.cpp writes each derivative as another edge product. kernel.cpp turns a product into
// the job of spmm/jobs.hpp.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "reduce/function_ref.hpp"
#include "spmm/jobs.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

using spmm::Aggregation;
using spmm::Formula;

/// Returns the aggregation that `op` names: "sum", "mean", "min" or "max". An error names
/// `function`.
Aggregation aggregation_of(std::string_view op, std::string_view function);

/// Returns the formula that has this name in spmm/formulas.hpp.
Formula formula_of(std::string_view name);

/// A tensor `[rows of the axis, heads or 1, width or 1]`. Operands broadcast against each other.
struct Operand {
    at::Tensor tensor;
    Axis axis = Axis::edge;
};

/// The value `formula(operands) * scale`. The scale has a width of 1. A dot takes no scale.
struct Message {
    Formula formula = Formula::mul;
    std::vector<Operand> operands{};
    std::optional<Operand> scale{};
};

/// Limits a derivative of min or max to the edges that attained it. No argmax is stored: the kernel
/// computes `forward_message` again, and keeps the columns where it equals `extremum`.
struct ArgMask {
    Message forward_message;
    Operand extremum;
};

struct EdgeProduct {
    Graph graph;
    Message message{};
    Aggregation aggregation = Aggregation::sum;
    /// What the rows of the result stand for. It is `Axis::edge` exactly if the aggregation is
    /// `none` or `dot`.
    Axis target = Axis::dst;
    /// The type of the result. The operands may have any type with the same compute type.
    at::ScalarType type = at::kFloat;
    /// The result for an id that has no edges.
    double empty = 0;
    /// If true, edges that tie for a min or max share its derivative equally. If false, each of
    /// them gets all of it.
    bool shares_ties = true;
    /// If this is set, a message counts as 0 wherever the mask excludes it.
    std::optional<ArgMask> arg_mask{};
};

/// Computes `product`, with derivatives. The result is `[rows of the target, heads, width]`, where
/// a dot has a width of 1. Under a trace or a transform, this calls the operator `_edge_product`.
at::Tensor edge_product(const EdgeProduct& product);

namespace autograd {
/// Returns `compute(type)`, and attaches the derivatives of `product` to it. `compute` must return
/// the result of `product` in the type that it is given, but may get there in any way.
at::Tensor with_derivatives(const EdgeProduct& product,
                            FunctionRef<at::Tensor(at::ScalarType)> compute);
} // namespace autograd

/// Returns all tensors of `product`: those of its message, and then those of its `ArgMask`.
std::vector<at::Tensor> operands_of(const EdgeProduct& product);

struct SumAndDots {
    at::Tensor out;
    /// The dot of each edge, as `[edges, heads, 1]` in the compute type. It is undefined unless a
    /// `dot_operand` was given.
    at::Tensor dots;
};

/// The kernel: computes `product` on ordinary tensors, without derivatives. If the product is a sum
/// of products, the same traversal can also compute `dot(message without its scale, dot_operand)`
/// for each edge.
SumAndDots traverse_edges(const EdgeProduct& product,
                          const std::optional<Operand>& dot_operand = {});

} // namespace keyreduce::detail
