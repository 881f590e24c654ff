#pragma once

// A plan as a list of tensors. Version 1 is
//
//   0                 a marker without elements, of the shape [0, 1, version]
//   1 to 4            keys, offsets, order and inverse of the values
//   each further 4    the same for one gradient block
//
// The version lies in a shape, so that a GPU need not be waited for and a trace can check it.

#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/keyed.hpp"

namespace keyreduce::detail {

std::vector<at::Tensor> store_plan(const BlockGrouping& grouping);

/// Checks the version and all metadata. Contents are checked whenever a kernel reads them.
BlockGrouping load_plan(at::TensorList tensors);

} // namespace keyreduce::detail
