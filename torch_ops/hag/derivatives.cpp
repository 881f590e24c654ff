// The derivatives of the primitive `_hag_reduce`, and its rule for torch's older vmap.
//
// The gradient of a sum runs the levels of the opposite direction. The gradient of a min or max is
// that of the edge product on the original graph, because an extra node cannot tell how many of the
// edges behind it are tied.

#include <string_view>

#include <ATen/LegacyVmapTransforms.h>
#include <torch/library.h>

#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/hag/format.hpp"
#include "torch_ops/hag/primitive.hpp"

namespace keyreduce::detail::autograd {
namespace {

/// A sum through the levels is `out = A x`, where A is the adjacency matrix. So `grad_x = Aᵀ grad`,
/// which is the sum through the levels of the other direction. The context holds the HAG, whether
/// the forward pass was transposed, and the type of its values.
Tensors hag_sum_backward(const BackwardCall& call) {
    const bool was_transposed = call.context.numbers[0] != 0;
    const auto type = static_cast<at::ScalarType>(call.context.numbers[1]);
    return {hag_reduce(call.context.stored, call.grad, "sum", !was_transposed, type)};
}

at::Tensor differentiable_hag_reduce(at::TensorList hag, const at::Tensor& values,
                                     std::string_view op, bool transposed, at::ScalarType type) {
    const auto compute = [&](at::ScalarType result_type) {
        return hag_reduce(hag, values, op, transposed, result_type);
    };
    if (op == "min" || op == "max") {
        // The levels compute the result, but the derivative is that of the edge product on the
        // original graph. An extra node cannot tell how many edges behind it are tied.
        EdgeProduct product{.graph = load_hag(hag).graph,
                            .aggregation = aggregation_of(op, "_hag_reduce"),
                            .target = transposed ? Axis::src : Axis::dst,
                            .type = type};
        product.message.operands.push_back({values.unsqueeze(1), other_end(product.target)});
        return with_derivatives(
                   product,
                   [&](at::ScalarType result_type) { return compute(result_type).unsqueeze(1); })
            .squeeze(1);
    }
    at::Tensor out = below_autograd([&] { return compute(type); });
    if (requires_grad(values)) {
        record("HagReduceBackward", out, values, {}, hag_sum_backward,
               {.stored = hag.vec(),
                .numbers = {transposed ? 1 : 0, static_cast<std::int64_t>(values.scalar_type())}});
    }
    if (const at::Tensor tangent = tangent_of(values); tangent.defined()) {
        set_tangent(out, hag_reduce(hag, tangent, op, transposed, type));
    }
    return out;
}

/// Treats the samples of a batch as more columns.
at::Tensor batched_hag_reduce(at::TensorList hag, const at::Tensor& values, std::string_view op,
                              bool transposed, at::ScalarType type) {
    for (const at::Tensor& part : hag) {
        TORCH_CHECK_VALUE(!at::isBatchedTensor(part),
                          "keyreduce: vmap can map over values, got a batch of HAGs");
    }
    const at::VmapPhysicalView view = at::MultiBatchVmapTransform::logicalToPhysical(values);
    const at::Tensor rows = view.tensor().movedim(-2, 0);
    const at::Tensor out = hag_reduce(hag, rows.flatten(1), op, transposed, type);
    // The result is made contiguous here. A tangent must have the strides of its primal, and the
    // strides of a batch cannot be changed later.
    return view.getPhysicalToLogicalMap().apply(
        out.unflatten(1, rows.sizes().slice(1)).movedim(0, -2).contiguous());
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_hag_reduce", differentiable_hag_reduce);
}

TORCH_LIBRARY_IMPL(reduce, Batched, library) { library.impl("_hag_reduce", batched_hag_reduce); }

} // namespace keyreduce::detail::autograd
