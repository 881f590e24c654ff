#pragma once

// A plan as a list of tensors. Version 1 has these positions:
//
//   0                the marker of common/stored_format.hpp
//   1 to 4           the reduced keys of the values, and their mapping's offsets, order and inverse
//   each further 5   the same four for one gradient block, and then column 0 of its input keys

#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/keyed/keyed.hpp"

namespace keyreduce::detail {

/// Returns the list of tensors for `grouping`, which must have its `value_rows`.
std::vector<at::Tensor> store_plan(const BlockGrouping& grouping);

/// Reads a stored plan, and checks its version and all metadata. The contents of the tensors are
/// checked whenever a kernel reads them.
BlockGrouping load_plan(at::TensorList tensors);

} // namespace keyreduce::detail
