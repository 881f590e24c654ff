#include "torch_ops/backend/eager.hpp"

#include <algorithm>

#include <ATen/TensorSubclassLikeUtils.h>

#include "torch_ops/backend/devices.hpp"
#include "torch_ops/common/autograd_node.hpp"

namespace keyreduce::detail {

bool is_concrete(const at::Tensor& tensor) { return !at::isTensorSubclassLike(tensor); }

bool may_cache(at::TensorList stored) {
    using c10::impl::tls_is_dispatch_key_included;
    return is_concrete(stored.front()) &&
           !tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode) &&
           !tls_is_dispatch_key_included(c10::DispatchKey::Tracer) &&
           !is_capturing(stored.front().device());
}

bool is_untransformed(at::TensorList stored, at::TensorList operands) {
    const auto is_ordinary = [](const at::Tensor& tensor) {
        return is_concrete(tensor) && !tensor.is_neg() && !tensor._is_zerotensor() &&
               !autograd::tangent_of(tensor).defined();
    };
    // A transform can wrap some of the stored tensors without wrapping the first.
    return may_cache(stored) && std::ranges::all_of(operands, is_ordinary) &&
           !at::areAnyTensorSubclassLike(stored);
}

bool is_eager(at::TensorList stored, at::TensorList operands) {
    return !autograd::requires_grad(operands) && is_untransformed(stored, operands);
}

} // namespace keyreduce::detail
