// The derivatives of a softmax y over the groups of a mapping. All sums run over a row's group.
//
//                 the gradient, from g     the tangent, from t
//   softmax       y (g - Σ y g)            y (t - Σ y t)
//   log softmax   g - exp(y) Σ g           t - Σ exp(y) t
//
// The gradient is the primitive `_softmax_gradient`. Where it is itself differentiated, it is
// written in other primitives instead, so every order follows.

#include "torch_ops/segment/softmax.hpp"

#include <ATen/ops/_lazy_clone.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {
namespace {

/// Gives each row the sum over its group.
at::Tensor group_totals(const at::Tensor& rows, const MappingTensors& mapping) {
    const MappingTensors in_int64{mapping.offsets, as_type(mapping.order, at::kLong),
                                  as_type(mapping.inverse, at::kLong)};
    return broadcast(segment_reduce(rows, in_int64), in_int64);
}

at::Tensor in_compute_type(const at::Tensor& tensor) {
    return as_type(tensor, compute_type(tensor.scalar_type()));
}

autograd::Tensors segment_softmax_backward(const autograd::BackwardCall& call) {
    const auto& saved = call.saved;
    return {softmax_gradient(saved[0], call.grad, {saved[1], saved[2], saved[3]},
                             call.context.numbers[0] != 0)};
}

at::Tensor differentiable_segment_softmax(const at::Tensor& values, const at::Tensor& offsets,
                                          const at::Tensor& order, const at::Tensor& inverse,
                                          bool log) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out =
        autograd::below_autograd([&] { return segment_softmax(values, mapping, log); });
    const at::Tensor tangent = autograd::tangent_of(values);
    const auto record_as_output = [&](const at::Tensor& output) {
        autograd::record("SegmentSoftmaxBackward", output, values,
                         {output, offsets, order, inverse}, segment_softmax_backward,
                         {.numbers = {log ? 1 : 0}});
    };
    if (tangent.defined()) {
        // A node saves its output with the tangent that it has by then. That tangent must be
        // differentiable too, so it is computed from a copy that has a node of its own.
        const at::Tensor copy = out.clone();
        record_as_output(copy);
        const at::Tensor y = in_compute_type(copy);
        const at::Tensor t = as_type(tangent, y.scalar_type());
        const at::Tensor change = log ? t.sub(group_totals(y.exp().mul(t), mapping))
                                      : softmax_gradient(y, t, mapping, false);
        autograd::set_tangent(out, as_type(change, out.scalar_type()));
    }
    record_as_output(out);
    return out;
}

at::Tensor differentiable_softmax_gradient(const at::Tensor& result, const at::Tensor& grad,
                                           const at::Tensor& offsets, const at::Tensor& order,
                                           const at::Tensor& inverse, bool log) {
    const MappingTensors mapping{offsets, order, inverse};
    if (!autograd::is_differentiated({result, grad})) {
        return autograd::below_autograd(
            [&] { return softmax_gradient(result, grad, mapping, log); });
    }
    const at::Tensor y = in_compute_type(result);
    const at::Tensor g = in_compute_type(grad);
    return as_type(log ? g.sub(y.exp().mul(group_totals(g, mapping)))
                       : y.mul(g.sub(group_totals(y.mul(g), mapping))),
                   result.scalar_type());
}

} // namespace

at::Tensor editable_softmax(const at::Tensor& values, const MappingTensors& mapping, bool log) {
    at::Tensor saved = segment_softmax(values, mapping, log);
    // A wrapped tensor does not tell whether what it wraps requires a gradient.
    if (!is_concrete(saved)) {
        return c10::GradMode::is_enabled() ? saved.clone() : saved;
    }
    if (!saved.requires_grad()) {
        return saved;
    }
    // A lazy clone shares its memory until one of the two is written. On a GPU it would make
    // `record_stream` do nothing, since the allocator would not know the memory as its own.
    return saved.is_cpu() ? at::_lazy_clone(saved) : saved.clone();
}

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_segment_softmax", differentiable_segment_softmax);
    library.impl("_softmax_gradient", differentiable_softmax_gradient);
}

} // namespace keyreduce::detail
