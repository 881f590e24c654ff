#include "torch_ops/backend/eager.hpp"

#include <algorithm>

#include <ATen/TensorSubclassLikeUtils.h>

#include "torch_ops/backend/devices.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/shapes.hpp"

namespace keyreduce::detail {
namespace {

/// Returns whether `tensor` itself is fake, batched or otherwise wrapped. Unlike `is_concrete`, it
/// does not ask for the modes of this thread, which `may_cache` does once for a whole list.
bool is_wrapped(const at::Tensor& tensor) {
    return !(tensor.key_set() & at::kTensorSubclassLike).empty();
}

} // namespace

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
        return !is_wrapped(tensor) && !tensor.is_neg() && !tensor._is_zerotensor() &&
               !autograd::tangent_of(tensor).defined();
    };
    // A transform can wrap some of the stored tensors without wrapping the first.
    return may_cache(stored) && std::ranges::all_of(operands, is_ordinary) &&
           std::ranges::none_of(stored, is_wrapped);
}

bool is_eager(at::TensorList stored, at::TensorList operands) {
    return !autograd::requires_grad(operands) && is_untransformed(stored, operands);
}

bool is_eager_on_host(at::TensorList stored) {
    return stored.front().is_cpu() && is_untransformed(stored, {}) &&
           backend_for(at::kCPU).runs_on_host();
}

at::Tensor empty_of_shape(const at::Tensor& like, c10::SymIntArrayRef shape) {
    const at::OptionalIntArrayRef known = c10::asIntArrayRefSlowOpt(shape);
    return known && is_eager_on_host(like) ? cpu_backend().allocate(*known, like.scalar_type())
                                           : like.new_empty_symint(shape);
}

at::Tensor reshaped(const at::Tensor& tensor, c10::SymIntArrayRef trailing) {
    const at::OptionalIntArrayRef known = c10::asIntArrayRefSlowOpt(trailing);
    if (!known || !tensor.is_cpu() || !is_untransformed(tensor, tensor)) {
        return with_trailing(tensor, trailing);
    }
    if (tensor.sizes().slice(1) == *known) {
        return tensor;
    }
    at::DimVector shape{tensor.size(0)};
    shape.append(known->begin(), known->end());
    if (autograd::requires_grad(tensor) || !tensor.is_contiguous() ||
        c10::multiply_integers(shape) != tensor.numel()) {
        return tensor.reshape(shape);
    }
    // The alias shares the version counter, so a node that saves it still notices an edit.
    const c10::TensorImpl& original = *tensor.unsafeGetTensorImpl();
    at::Tensor alias(original.shallow_copy_and_detach(original.version_counter(),
                                                      /*allow_tensor_metadata_change=*/true));
    alias.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
    return alias;
}

} // namespace keyreduce::detail
