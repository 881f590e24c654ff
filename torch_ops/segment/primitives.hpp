#pragma once

// The flat operators from which every public function is composed. Each call goes through the
// dispatcher, so derivatives, vmap, compile and export need rules for these alone.
//
// Those over graphs are in edge_product.hpp and hag_format.hpp.
//
// A `label` is the argument that an error about the tensor's contents should name. With `compact`,
// a mapping may take its compact form, so the result's rank then depends on the data.

#include <string_view>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// Groups the rows of `keys` by `columns`.
Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact);

/// Groups the rows of `gradient_keys` by all columns, with `inverse` applied to column 0.
Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse, bool compact,
                        std::string_view label);

/// The mapping that puts row `r` in group `index[r]`.
MappingTensors group_index(const at::Tensor& index, c10::SymInt groups, bool compact,
                           std::string_view label);

/// A tensor of the shape `[size, 0]`, once all `ids` are known to lie in `[0, size)`. A trace keeps
/// the check for as long as it needs the size.
at::Tensor checked_size(const at::Tensor& ids, c10::SymInt size, std::string_view label);

/// An int64 copy of `offsets`, which must ascend from 0 to `rows`.
at::Tensor checked_offsets(const at::Tensor& offsets, c10::SymInt rows, std::string_view label);

/// One row per group. The transpose of a sum is `broadcast`.
at::Tensor segment_reduce(const at::Tensor& values, const MappingTensors& mapping,
                          std::string_view op = "sum", const at::Scalar& empty = 0);

/// The sum or mean of each group, added and returned in a `type` that is wider than that of the
/// values. The values must be float32, and `type` float64.
at::Tensor widening_reduce(const at::Tensor& values, const MappingTensors& mapping,
                           std::string_view op, const at::Scalar& empty, at::ScalarType type);

/// The derivative of its group's var, std, min or max by each element, in the arithmetic type.
at::Tensor row_weights(const at::Tensor& values, const MappingTensors& mapping,
                       std::string_view op);

/// One row per input row: a copy of its group's.
at::Tensor broadcast(const at::Tensor& reduced, const MappingTensors& mapping);

} // namespace keyreduce::detail
