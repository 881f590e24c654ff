#pragma once

// A plan as a list of tensors. Version 1 is
//
//   0                 the marker of stored_format.hpp
//   1 to 4            keys, offsets, order and inverse of the values
//   each further 5    the same for one gradient block, and then column 0 of its input keys

#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/keyed/keyed.hpp"

namespace keyreduce::detail {

std::vector<at::Tensor> store_plan(const BlockGrouping& grouping);

/// Checks the version and all metadata. Contents are checked whenever a kernel reads them.
BlockGrouping load_plan(at::TensorList tensors);

} // namespace keyreduce::detail
