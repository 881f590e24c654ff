#pragma once

// A graph caches the views that it builds, so work on one CUDA stream can leave tensors behind that
// a later call reads on another stream. The user never sees that work, and so cannot order the two.
//
// A stored object is only a list of tensors, with no place for an event. The events are therefore
// kept per stream. Both functions do nothing on the CPU, in a trace or during a capture.

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// Records an event on the current stream, which has just computed some of the `stored` tensors.
void publish_views(at::TensorList stored);

/// Makes the current stream wait for each event of `publish_views` that it has not waited for
/// yet, and keeps the memory of `stored` from being reused under it. The host does not wait.
void await_views(at::TensorList stored);

} // namespace keyreduce::detail
