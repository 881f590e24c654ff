#pragma once

// The first step of every derivative of the edge product: writing a mean, min or max as a sum.

#include <utility>

#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/edge_product/edge_product.hpp"

namespace keyreduce::detail::autograd {

/// Returns `message` with `change` applied to each of its tensors.
template <class Change> Message mapped(Message message, Change change) {
    for (Operand& operand : message.operands) {
        operand.tensor = change(operand.tensor);
    }
    if (message.scale) {
        message.scale->tensor = change(message.scale->tensor);
    }
    return message;
}

inline bool is_min_or_max(Aggregation aggregation) {
    return aggregation == Aggregation::min || aggregation == Aggregation::max;
}

/// An edge product rewritten as `product / divisor`, where `product` is linear in its messages.
/// That form has the same derivatives as the original:
///
///   sum, none, dot   They are linear already, and `divisor` is undefined.
///   mean             out[v] = Σ m[e] / degree[v]
///   min, max         out[v] = Σ [m[e] == out[v]] m[e] / ties[v]
///
/// Here m[e] is the message of edge e, and the bracket is the `ArgMask`, which counts as a
/// constant. `ties[v] = Σ [m[e] == out[v]]` is left out if tied edges each get the whole
/// derivative.
struct Linearised {
    EdgeProduct product;
    at::Tensor divisor;

    /// For a min or max, `extremum` is its result before any rounding to 16 bits.
    Linearised(EdgeProduct given, const at::Tensor& extremum) : product(std::move(given)) {
        const Aggregation aggregation = product.aggregation;
        const at::ScalarType compute_dtype = compute_type(product.type);
        product.empty = 0;
        if (aggregation == Aggregation::mean) {
            product.aggregation = Aggregation::sum;
            product.graph.build_views(view_set(product.target));
            divisor = with_trailing(divisors(product.graph.degrees(product.target), compute_dtype),
                                    {1, 1});
        } else if (is_min_or_max(aggregation)) {
            product.aggregation = Aggregation::sum;
            // Each later traversal compares with `extremum`, and would convert the rows of nodes
            // and types to its type. Converting them here does that once.
            for (Operand& operand : product.message.operands) {
                operand.tensor = operand.axis == Axis::edge
                                     ? operand.tensor
                                     : as_type(operand.tensor, compute_dtype);
            }
            product.arg_mask = {
                mapped(product.message, [](const at::Tensor& x) { return x.detach(); }),
                {extremum, product.target}};
            if (product.shares_ties) {
                // A message without operands is 1, so its masked sum counts the ties.
                divisor = run({}, Aggregation::sum, product.target, compute_dtype).clamp_min_(1);
            }
        }
    }

    /// Returns `rows / divisor`, for rows that lie along the product's target axis.
    at::Tensor divided(const at::Tensor& rows) const {
        return divisor.defined() ? rows.div(divisor) : rows;
    }

    /// Returns the product of another message over the same graph, and with the same `ArgMask`.
    EdgeProduct with(Message message, Aggregation aggregation, Axis target,
                     at::ScalarType type) const {
        return {.graph = product.graph,
                .message = std::move(message),
                .aggregation = aggregation,
                .target = target,
                .type = type,
                .arg_mask = product.arg_mask};
    }

    /// Computes the product that `with` describes.
    at::Tensor run(Message message, Aggregation aggregation, Axis target,
                   at::ScalarType type) const {
        return edge_product(with(std::move(message), aggregation, target, type));
    }
};

} // namespace keyreduce::detail::autograd
