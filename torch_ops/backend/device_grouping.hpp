#pragma once

// Grouping from ATen's stable sort, scan and search, for any device. The arguments are those of
// `Backend`. Mappings are never compact, since finding that out would mean waiting for the device.

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail::device_grouping {

/// Waits for the device once, to learn the number of groups.
Grouping group(const at::Tensor& keys, at::IntArrayRef columns);

/// The same wait also tells whether a row index is out of range.
Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                        std::string_view label);

/// Never waits. `inverse` is dense int64 and in range, and becomes part of the result.
MappingTensors group_inverse(const at::Tensor& inverse, std::int64_t groups);

} // namespace keyreduce::detail::device_grouping
