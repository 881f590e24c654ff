#pragma once

// Grouping on any device, built from ATen's stable sort, scan and search. The functions take the
// same arguments as the methods of `Backend`. Their mappings are never compact, because finding out
// whether the keys are sorted would mean waiting for the device.

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail::device_grouping {

/// Groups the rows of `keys`. It waits for the device once, to learn the number of groups.
Grouping group(const at::Tensor& keys, at::IntArrayRef columns);

/// Groups the rows of `gradient_keys`. Its one wait for the device also reveals whether a row index
/// is out of range.
Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                        std::string_view label);

/// Groups rows by their entry in `inverse`, without waiting for the device. `inverse` must be dense
/// int64 and in range, and becomes part of the result.
MappingTensors group_inverse(const at::Tensor& inverse, std::int64_t groups);

} // namespace keyreduce::detail::device_grouping
