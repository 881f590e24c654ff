#pragma once

#include <string_view>

#include <ATen/core/Tensor.h>

#include "torch_ops/hag/format.hpp"

namespace keyreduce::detail {

/// Returns the sum, min or max of `values [rows, columns]` through the levels of a HAG, in `type`.
/// If `transposed` is true, values flow from the destinations to the sources. This calls the
/// primitive `_hag_reduce` through the dispatcher.
at::Tensor hag_reduce(at::TensorList hag, const at::Tensor& values, std::string_view op,
                      bool transposed, at::ScalarType type);

/// The kernel of `hag_reduce`, for a HAG that has been loaded. It attaches no derivatives.
at::Tensor reduce_levels(const StoredHag& stored, const at::Tensor& values, std::string_view op,
                         bool transposed, at::ScalarType type);

} // namespace keyreduce::detail
