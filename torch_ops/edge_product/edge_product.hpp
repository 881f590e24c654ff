#pragma once

// The one primitive over graphs. At each edge it computes a message from the rows that some tensors
// have for that edge's source, destination, type or for the edge itself. Its derivatives are again
// such products, with one operand and the result changing places. See spmm/jobs.hpp.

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

/// The gather that the `op` of a function over graphs names.
Aggregation aggregation_of(std::string_view op, std::string_view function);

/// The formula of that name.
Formula formula_of(std::string_view name);

/// `[rows of the axis, heads or 1, width or 1]`. Operands broadcast against each other.
struct Operand {
    at::Tensor tensor;
    Axis axis = Axis::edge;
};

/// `formula(operands) * scale`. The scale has a width of 1, and does not go with a dot.
struct Message {
    Formula formula = Formula::mul;
    std::vector<Operand> operands{};
    std::optional<Operand> scale{};
};

/// The min or max whose winners alone count.
struct ArgMask {
    Message forward_message;
    Operand extremum;
};

struct EdgeProduct {
    Graph graph;
    Message message{};
    Aggregation aggregation = Aggregation::sum;
    /// What the rows of the result stand for: `Axis::edge` exactly for each and dot.
    Axis target = Axis::dst;
    /// Of the result. Operands may have any type with the same arithmetic type.
    at::ScalarType type = at::kFloat;
    double empty = 0;
    /// Whether tied winners of a min or max share its derivative, or each get all of it.
    bool shares_ties = true;
    std::optional<ArgMask> arg_mask{};
};

/// `[rows of the target, heads, width]`, with a width of 1 for dot. Goes through the dispatcher,
/// unless the product is plain.
at::Tensor edge_product(const EdgeProduct& product);

namespace autograd {
/// What `compute(type)` gives, which must be the result of `product`, with the derivatives of that.
at::Tensor with_derivatives(const EdgeProduct& product,
                            FunctionRef<at::Tensor(at::ScalarType)> compute);
} // namespace autograd

/// The tensors of its message, and then of its contest.
std::vector<at::Tensor> operands_of(const EdgeProduct& product);

struct SumAndDots {
    at::Tensor out;
    /// `[edges, heads, 1]`, of the arithmetic type.
    at::Tensor dots;
};

/// Computes a plain product. For a sum of products, the same sweep can also give the dot of each
/// unscaled message with a `dot_operand`.
SumAndDots traverse_edges(const EdgeProduct& product,
                          const std::optional<Operand>& dot_operand = {});

} // namespace keyreduce::detail
