// The derivatives of the primitives. Each is written in primitives, so every order follows.

#include <torch/library.h>

#include "torch_ops/autograd_node.hpp"
#include "torch_ops/primitives.hpp"

namespace keyreduce::detail::autograd {
namespace {

MappingTensors saved_mapping(const BackwardCall& call) {
    return {call.saved[0], call.saved[1], call.saved[2]};
}

at::Tensor differentiable_segment_reduce(const at::Tensor& values, const at::Tensor& offsets,
                                         const at::Tensor& order, const at::Tensor& inverse,
                                         std::string_view op, const at::Scalar& empty) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out = below_autograd([&] { return segment_reduce(values, mapping, op, empty); });
    record("SegmentReduceBackward", out, values, {offsets, order, inverse},
           [](const BackwardCall& call) -> Tensors {
               return {broadcast(call.grad, saved_mapping(call))};
           });
    if (const at::Tensor tangent = tangent_of(values); tangent.defined()) {
        set_tangent(out, segment_reduce(tangent, mapping));
    }
    return out;
}

at::Tensor differentiable_broadcast(const at::Tensor& reduced, const at::Tensor& offsets,
                                    const at::Tensor& order, const at::Tensor& inverse) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out = below_autograd([&] { return broadcast(reduced, mapping); });
    record("BroadcastBackward", out, reduced, {offsets, order, inverse},
           [](const BackwardCall& call) -> Tensors {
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
         {"_group", "_group_gradient", "_group_index", "_checked_offsets"}) {
        library.impl(integer_valued, torch::CppFunction::makeFallthrough());
    }
    library.impl("_segment_reduce", differentiable_segment_reduce);
    library.impl("_broadcast", differentiable_broadcast);
}

} // namespace keyreduce::detail::autograd
