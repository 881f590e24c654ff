#pragma once

// Questions about how the current call runs: eagerly, or under a trace or a transform.
//
// `stored` is the list of tensors of a stored object, such as a graph.

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// Returns whether `tensor` holds real data. A fake, batched or otherwise wrapped tensor does not.
bool is_concrete(const at::Tensor& tensor);

/// Returns whether tensors that are computed from `stored` now are real and complete, and so may
/// outlive this call. They are not while a program is traced or transformed, or while a CUDA graph
/// is captured.
bool may_cache(at::TensorList stored);

/// Returns whether all tensors are ordinary ones, without tangents, whose use nothing traces or
/// transforms. Reverse-mode autograd is then the only layer of the dispatcher that can concern
/// them.
bool is_untransformed(at::TensorList stored, at::TensorList operands);

/// Returns whether `is_untransformed` holds and no gradient is needed either. A kernel may then be
/// called directly, without the dispatcher.
bool is_eager(at::TensorList stored, at::TensorList operands);

/// Returns whether `stored` holds real data on the CPU's back end, and nothing traces or transforms
/// its use. Host code may then take the place of the primitives.
bool is_eager_on_host(at::TensorList stored);

/// Returns a tensor without elements, with the type and the device of `like`. It does what
/// `new_empty` does, in an eager call on the CPU without the dispatcher.
at::Tensor empty_of_shape(const at::Tensor& like, c10::SymIntArrayRef shape);

/// Returns `tensor` with the shape `[rows, *trailing]`, as `with_trailing` does. In an eager call
/// it makes no view that autograd tracks, which would cost as much as reducing a thousand numbers.
/// The result may be `tensor` itself, so it must not be handed to a user who also holds `tensor`.
at::Tensor reshaped(const at::Tensor& tensor, c10::SymIntArrayRef trailing);

} // namespace keyreduce::detail
