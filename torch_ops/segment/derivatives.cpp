// The derivatives of the primitives over a mapping. Let g(r) be the group of row r, and n[g] the
// number of rows in group g. Everything holds for each column separately:
//
//   sum         out[g] = Σ x[r]           grad_x[r] = grad[g(r)]
//   mean        out[g] = Σ x[r] / n[g]    grad_x[r] = grad[g(r)] / n[g(r)]
//   other ops   out[g] = f(x[r], ...)     grad_x[r] = w[r] * grad[g(r)]
//   broadcast   out[r] = y[g(r)]          grad_y[g] = Σ grad[r]
//
// The *row weight* w[r] = ∂out[g(r)] / ∂x[r] is the primitive `row_weights`. Each derivative is
// written in primitives, so it can be differentiated again, to any order.
//
// `_reduction_gradient` computes `grad_x` in one kernel, without storing w, and for several ops at
// once. It falls back on the formulas above where it is itself differentiated.

#include <string>

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/segment/primitives.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail::autograd {
namespace {

/// The positions of the tensors that every node in this file saves. Not all need the values.
enum SavedTensor : std::uint8_t { saved_offsets, saved_order, saved_inverse, saved_values };

MappingTensors saved_mapping(const BackwardCall& call) {
    return {call.saved[saved_offsets], call.saved[saved_order], call.saved[saved_inverse]};
}

/// Returns `reduced[g] / max(n[g], 1)`, which is each row's share of its group's entry.
at::Tensor per_row(const at::Tensor& reduced, const MappingTensors& mapping) {
    const at::ScalarType type = reduced.scalar_type();
    const at::Tensor counts = divisors(mapping.counts(), type);
    return as_type(reduced.div(as_column_for(counts, reduced)), type);
}

/// Returns `w[r] * rows[r]`, where w holds the row weights of `op`. For an op whose zero weights
/// mask, the result is 0 wherever w is 0, even if `rows` is infinite or NaN there.
at::Tensor weighted(const at::Tensor& rows, const at::Tensor& values, const MappingTensors& mapping,
                    std::string_view op) {
    const at::Tensor weights = row_weights(values, mapping, op);
    const bool zero_weight_masks = reduction_of(op, "_segment_reduce", values).zero_weight_masks;
    // The product cannot be taken in place if it will be differentiated, or if `rows` is a batch
    // under vmap and the weights are not.
    if (weights.requires_grad() || at::areAnyTensorSubclassLike({weights, rows})) {
        return weights.mul(zero_weight_masks ? rows.masked_fill(weights.eq(0), 0) : rows);
    }
    // A product in place spares fresh memory, which would cost more than the multiplication.
    const at::Tensor losers = zero_weight_masks ? weights.eq(0) : at::Tensor();
    weights.mul_(rows);
    return zero_weight_masks ? weights.masked_fill_(losers, 0) : weights;
}

bool is_linear(std::string_view op) { return op == "sum" || op == "mean"; }

/// Computes `grad_x` by the formulas at the top of this file. `grad` is converted to `type` first.
at::Tensor gradient_in_primitives(const at::Tensor& values, const at::Tensor& grad,
                                  const MappingTensors& mapping, std::string_view op,
                                  at::ScalarType type) {
    const at::Tensor grad_rows =
        broadcast(as_type(op == "mean" ? per_row(grad, mapping) : grad, type), mapping);
    return is_linear(op) ? grad_rows : weighted(grad_rows, values, mapping, op);
}

/// Does what `reduction_gradient` does, in primitives that have derivatives.
at::Tensor gradients_in_primitives(const at::Tensor& values, at::TensorList grads,
                                   const MappingTensors& mapping, std::string_view ops) {
    const std::vector<std::string_view> names = split_ops(ops);
    TORCH_CHECK_VALUE(!names.empty() && grads.size() == names.size(),
                      Argument{"_reduction_gradient", "grads"},
                      " must have one tensor for each of the ops '", ops, "', got ", grads.size());
    const at::ScalarType type = compute_type(values.scalar_type());
    at::Tensor sum;
    for (std::size_t i = 0; i < names.size(); ++i) {
        const at::Tensor term =
            gradient_in_primitives(values, as_type(grads[i], type), mapping, names[i], type);
        sum = i == 0 ? term : sum.add(term);
    }
    return as_type(sum, values.scalar_type());
}

at::Tensor differentiable_reduction_gradient(const at::Tensor& values, at::TensorList grads,
                                             const at::Tensor& offsets, const at::Tensor& order,
                                             const at::Tensor& inverse, std::string_view ops) {
    const MappingTensors mapping{offsets, order, inverse};
    if (is_differentiated(values) || is_differentiated(grads)) {
        return gradients_in_primitives(values, grads, mapping, ops);
    }
    return below_autograd([&] { return reduction_gradient(values, grads, mapping, ops); });
}

/// Serves torch's older vmap, which cannot loop over an operator that takes a list.
at::Tensor batched_reduction_gradient(const at::Tensor& values, at::TensorList grads,
                                      const at::Tensor& offsets, const at::Tensor& order,
                                      const at::Tensor& inverse, std::string_view ops) {
    return gradients_in_primitives(values, grads, {offsets, order, inverse}, ops);
}

/// The context holds the op, and the type of the values, which may be narrower than the result's.
Tensors segment_reduce_backward(const BackwardCall& call) {
    const std::string& op = call.context.words[0];
    const auto type = static_cast<at::ScalarType>(call.context.numbers[0]);
    const at::Tensor& values = call.saved[saved_values];
    return {is_linear(op) ? gradient_in_primitives(values, call.grad, saved_mapping(call), op, type)
                          : reduction_gradient(values, call.grad, saved_mapping(call), op)};
}

/// Returns `tangent(out)[g] = Σ w[r] * tangent(x)[r]`, which for a linear op is the op itself.
at::Tensor tangent_of_reduction(const at::Tensor& values, const MappingTensors& mapping,
                                std::string_view op) {
    const at::Tensor tangent = tangent_of(values);
    return as_type(is_linear(op)
                       ? segment_reduce(tangent, mapping, op)
                       : segment_reduce(weighted(tangent, primal_of(values), mapping, op), mapping),
                   values.scalar_type());
}

void record_reduction(const at::Tensor& out, const at::Tensor& values,
                      const MappingTensors& mapping, std::string_view op) {
    if (requires_grad(values)) {
        record("SegmentReduceBackward", out, values,
               {mapping.offsets, mapping.order, mapping.inverse,
                is_linear(op) ? at::Tensor() : values},
               segment_reduce_backward,
               {.words = {std::string(op)},
                .numbers = {static_cast<std::int64_t>(values.scalar_type())}});
    }
}

at::Tensor differentiable_segment_reduce(const at::Tensor& values, const at::Tensor& offsets,
                                         const at::Tensor& order, const at::Tensor& inverse,
                                         std::string_view op, const at::Scalar& empty) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out = below_autograd([&] { return segment_reduce(values, mapping, op, empty); });
    if (gives_positions(op)) {
        return out;
    }
    record_reduction(out, values, mapping, op);
    if (tangent_of(values).defined()) {
        set_tangent(out, tangent_of_reduction(values, mapping, op));
    }
    return out;
}

/// The context holds the op of each output. Those that got no gradient are left out.
Tensors statistics_backward(const BackwardCall& call) {
    Tensors grads;
    std::vector<std::string_view> ops;
    for (std::size_t i = 0; i < call.grads.size(); ++i) {
        if (call.grads[i].defined()) {
            grads.push_back(call.grads[i]);
            ops.emplace_back(call.context.words[i]);
        }
    }
    return {reduction_gradient(call.saved[saved_values], grads, saved_mapping(call),
                               c10::Join(",", ops))};
}

Tensors differentiable_statistics(const at::Tensor& values, const at::Tensor& offsets,
                                  const at::Tensor& order, const at::Tensor& inverse,
                                  std::string_view ops, const at::Scalar& empty) {
    const MappingTensors mapping{offsets, order, inverse};
    Tensors results = below_autograd([&] { return statistics(values, mapping, ops, empty); });
    const std::vector<std::string_view> names = split_ops(ops);
    record("StatisticsBackward", results, values, {offsets, order, inverse, values},
           statistics_backward, {.words = std::vector<std::string>(names.begin(), names.end())});
    for (std::size_t i = 0; i < names.size() && tangent_of(values).defined(); ++i) {
        set_tangent(results[i], tangent_of_reduction(values, mapping, names[i]));
    }
    return results;
}

at::Tensor differentiable_widening_reduce(const at::Tensor& values, const at::Tensor& offsets,
                                          const at::Tensor& order, const at::Tensor& inverse,
                                          std::string_view op, const at::Scalar& empty,
                                          at::ScalarType type) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out =
        below_autograd([&] { return widening_reduce(values, mapping, op, empty, type); });
    record_reduction(out, values, mapping, op);
    if (const at::Tensor tangent = tangent_of(values); tangent.defined()) {
        set_tangent(out,
                    widening_reduce(as_type(tangent, values.scalar_type()), mapping, op, 0, type));
    }
    return out;
}

/// Returns the derivative of the row weights w in a `direction` d, which is the Hessian of the op
/// times d. The Hessian is symmetric, so this serves both reverse and forward mode.
///
///   var   w = 2 (x - mean(x)) / n      H d = 2 (d - mean(d)) / n, the row weights of d
///   std   w = (x - mean(x)) / (n σ)    H d = ((d - mean(d)) / n - w Σ(w d)) / σ, or 0 if σ = 0
///
/// The weights of logsumexp are a softmax, and those of prod have a primitive for this.
at::Tensor hessian_times(const at::Tensor& direction, const at::Tensor& values,
                         const MappingTensors& mapping, std::string_view op) {
    const at::ScalarType type = compute_type(values.scalar_type());
    if (op == "logsumexp") {
        return softmax_gradient(row_weights(values, mapping, op), as_type(direction, type), mapping,
                                false);
    }
    if (op == "prod") {
        return product_derivative(at::stack({as_type(values, type), as_type(direction, type)}, -1),
                                  mapping);
    }
    at::Tensor of_var = row_weights(direction, mapping, "var");
    if (op == "var") {
        return of_var;
    }
    const at::Tensor widened = as_type(values, of_var.scalar_type());
    const at::Tensor weights = row_weights(widened, mapping, op);
    const at::Tensor along = broadcast(segment_reduce(weights.mul(direction), mapping), mapping);
    const at::Tensor sigma = broadcast(segment_reduce(widened, mapping, op), mapping);
    const at::Tensor flat = sigma.eq(0);
    return of_var.div(2)
        .sub(weights.mul(along))
        .div(sigma.masked_fill(flat, 1))
        .masked_fill(flat, 0);
}

at::Tensor differentiable_row_weights(const at::Tensor& values, const at::Tensor& offsets,
                                      const at::Tensor& order, const at::Tensor& inverse,
                                      std::string_view op) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out = below_autograd([&] { return row_weights(values, mapping, op); });
    // The row weights of min and max are piecewise constant, so their derivative is 0.
    if (op == "min" || op == "max") {
        return out;
    }
    record("RowWeightsBackward", out, values, {offsets, order, inverse, values},
           [](const BackwardCall& call) -> Tensors {
               const at::Tensor& saved = call.saved[saved_values];
               return {as_type(
                   hessian_times(call.grad, saved, saved_mapping(call), call.context.words[0]),
                   saved.scalar_type())};
           },
           {.words = {std::string(op)}});
    if (const at::Tensor tangent = tangent_of(values); tangent.defined()) {
        set_tangent(out, hessian_times(tangent, primal_of(values), mapping, op));
    }
    return out;
}

at::Tensor differentiable_broadcast(const at::Tensor& reduced, const at::Tensor& offsets,
                                    const at::Tensor& order, const at::Tensor& inverse) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out = below_autograd([&] { return broadcast(reduced, mapping); });
    record("BroadcastBackward", out, reduced, {offsets, order, inverse},
           [](const BackwardCall& call) -> Tensors {
               check_floats(call.grad, {"Plan.broadcast", "reduced, to have a gradient,"});
               return {segment_reduce(call.grad, saved_mapping(call))};
           });
    if (const at::Tensor tangent = tangent_of(reduced); tangent.defined()) {
        set_tangent(out, broadcast(tangent, mapping));
    }
    return out;
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    for (const char* integer_valued :
         {"_group", "_group_gradient", "_group_index", "_checked_size", "_checked_offsets"}) {
        library.impl(integer_valued, torch::CppFunction::makeFallthrough());
    }
    library.impl("_segment_reduce", differentiable_segment_reduce);
    library.impl("_widening_reduce", differentiable_widening_reduce);
    library.impl("_row_weights", differentiable_row_weights);
    library.impl("_broadcast", differentiable_broadcast);
    library.impl("_statistics", differentiable_statistics);
    library.impl("_reduction_gradient", differentiable_reduction_gradient);
}

TORCH_LIBRARY_IMPL(reduce, Batched, library) {
    library.impl("_reduction_gradient", batched_reduction_gradient);
}

} // namespace keyreduce::detail::autograd
