#pragma once

#include <ATen/core/Tensor.h>

#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// Returns `segment_softmax` for a public function, whose caller may edit the result in place even
/// though the backward pass reads it.
at::Tensor editable_softmax(const at::Tensor& values, const MappingTensors& mapping, bool log);

} // namespace keyreduce::detail
