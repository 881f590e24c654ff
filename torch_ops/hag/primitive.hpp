#pragma once

#include <string_view>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// The sum, min or max of `values [rows, columns]` through the levels, in `type`. `transposed` goes
/// from the destinations to the sources. This is the primitive `_hag_reduce`.
at::Tensor hag_reduce(at::TensorList hag, const at::Tensor& values, std::string_view op,
                      bool transposed, at::ScalarType type);

} // namespace keyreduce::detail
