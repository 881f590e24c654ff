#pragma once

// The kernels that compute the primitives of primitives.hpp on ordinary tensors. They have the
// signatures that the dispatcher expects. Anyone can call an operator with any arguments, so the
// kernels trust neither the metadata nor the contents of their tensors.

#include <string_view>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail::kernels {

using MappingTuple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
using GroupingTuple = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

GroupingTuple group(const at::Tensor& keys, at::IntArrayRef columns, bool compact);

GroupingTuple group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                             bool compact, std::string_view label);

MappingTuple group_index(const at::Tensor& index, c10::SymInt groups, bool compact,
                         std::string_view label);

at::Tensor checked_size(const at::Tensor& ids, c10::SymInt size, std::string_view label);

at::Tensor checked_offsets(const at::Tensor& offsets, c10::SymInt rows, std::string_view label);

at::Tensor segment_reduce(const at::Tensor& values, const at::Tensor& offsets,
                          const at::Tensor& order, const at::Tensor& inverse, std::string_view op,
                          const at::Scalar& empty);

at::Tensor widening_reduce(const at::Tensor& values, const at::Tensor& offsets,
                           const at::Tensor& order, const at::Tensor& inverse, std::string_view op,
                           const at::Scalar& empty, at::ScalarType type);

at::Tensor row_weights(const at::Tensor& values, const at::Tensor& offsets, const at::Tensor& order,
                       const at::Tensor& inverse, std::string_view op);

at::Tensor broadcast(const at::Tensor& reduced, const at::Tensor& offsets, const at::Tensor& order,
                     const at::Tensor& inverse);

std::vector<at::Tensor> statistics(const at::Tensor& values, const at::Tensor& offsets,
                                   const at::Tensor& order, const at::Tensor& inverse,
                                   std::string_view ops, const at::Scalar& empty);

at::Tensor reduction_gradient(const at::Tensor& values, at::TensorList grads,
                              const at::Tensor& offsets, const at::Tensor& order,
                              const at::Tensor& inverse, std::string_view ops);

at::Tensor segment_softmax(const at::Tensor& values, const at::Tensor& offsets,
                           const at::Tensor& order, const at::Tensor& inverse, bool log);

at::Tensor softmax_gradient(const at::Tensor& result, const at::Tensor& grad,
                            const at::Tensor& offsets, const at::Tensor& order,
                            const at::Tensor& inverse, bool log);

at::Tensor product_derivative(const at::Tensor& factors, const at::Tensor& offsets,
                              const at::Tensor& order, const at::Tensor& inverse);

/// Runs `segment_reduce` for an op that is a fold. The type of the values must have been checked.
at::Tensor fold_reduce(const Named& input, const MappingTensors& mapping, std::string_view op,
                       const at::Scalar& empty);

} // namespace keyreduce::detail::kernels
