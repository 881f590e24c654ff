#pragma once

// This file and autograd_node.cpp are the only users of torch's internal autograd interface. A C++
// `autograd::Function` would be public, but supports neither forward mode nor `torch.func`.

#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>

namespace keyreduce::detail::autograd {

using Tensors = std::vector<at::Tensor>;

/// Everything that a backward formula needs to know beside its saved tensors.
struct Context {
    /// The integer tensors of a stored object. Unlike saved tensors, they bypass saved-tensor
    /// hooks, because a graph can gain views between a pass and its recomputation by a checkpoint.
    Tensors stored{};
    std::vector<std::string> words{};
    std::vector<std::int64_t> numbers{};
    /// Sizes that may be symbolic, or may change from one call to the next.
    std::vector<c10::SymInt> sizes{};
};

/// The argument of a backward formula.
struct BackwardCall {
    /// The gradient of the first output. It is always defined for a node with a single output.
    const at::Tensor& grad;
    /// One gradient per output. Any of them may be undefined, but never all.
    at::TensorList grads;
    const Tensors& saved;
    /// Says for each input whether the backward pass has been asked for its gradient.
    const std::vector<bool>& needed;
    const Context& context;
};

/// Returns one gradient per input; one that is not needed may be undefined.
///
/// A formula cannot capture anything, and reads its `Context` instead: compiled autograd reuses a
/// compiled backward pass whenever the formula and the context are the same.
using Backward = Tensors (*)(const BackwardCall&);

/// Returns whether gradients are being recorded and any of `inputs` requires one.
bool requires_grad(at::TensorList inputs);

/// Returns whether `requires_grad` holds, or any of `inputs` has a tangent.
bool is_differentiated(at::TensorList inputs);

/// Makes `outputs` differentiable in reverse mode, if any of `inputs` requires a gradient. A single
/// tensor can stand for either list. An output that is undefined or holds integers gets no history,
/// and its gradient is always undefined. An output among the `saved` tensors must have its tangent
/// already, and must not be edited afterwards.
void record(const char* name, at::TensorList outputs, at::TensorList inputs, at::TensorList saved,
            Backward backward, Context context = {});

/// Returns the forward-mode tangent of `tensor`, or an undefined tensor if it has none.
inline at::Tensor tangent_of(const at::Tensor& tensor) { return tensor._fw_grad(/*level=*/0); }

/// Returns `tensor` without its tangent. The formula of a tangent must read its inputs this way.
inline at::Tensor primal_of(const at::Tensor& tensor) {
    return tangent_of(tensor).defined() ? tensor._fw_primal(/*level=*/0) : tensor;
}

inline void set_tangent(const at::Tensor& output, const at::Tensor& tangent) {
    output._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
}

/// Runs `body` with autograd's dispatch keys excluded, so that nothing inside is recorded.
template <class Body> auto below_autograd(Body body) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return body();
}

/// Returns whether autograd's dispatch keys are excluded, as in `below_autograd` or inference mode.
inline bool is_below_autograd() {
    return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

} // namespace keyreduce::detail::autograd
