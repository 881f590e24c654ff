#pragma once

// The primitives that group rows and reduce over the groups. A *primitive* is an operator with a
// kernel of its own, and all public functions are composed of primitives. Each function here calls
// one through the dispatcher, so autograd, vmap, compile and export need rules only for primitives.
// The primitives over graphs are in edge_product/ and hag/.
//
// `label` is the name that an error about a tensor's contents gives to that tensor. If `compact` is
// true, the mapping may take its compact form, and the ranks of the results then depend on the
// data.

#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// Groups the rows of `keys` by `columns`.
Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact);

/// Groups the rows of `gradient_keys` by all columns. Column 0 is first replaced by
/// `inverse[column 0]`, so that it names a reduced row instead of an input row.
Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse, bool compact,
                        std::string_view label);

/// Returns the mapping that puts row `r` in group `index[r]`.
MappingTensors group_index(const at::Tensor& index, c10::SymInt groups, bool compact,
                           std::string_view label);

/// Requires all `ids` to lie in `[0, size)`, and returns an empty tensor of the shape `[size, 0]`.
/// A trace drops calls whose results are unused, so it keeps this check only if the size is read
/// from the result.
at::Tensor checked_size(const at::Tensor& ids, c10::SymInt size, std::string_view label);

/// Requires `offsets` to ascend from 0 to `rows`, and returns an int64 copy of them.
at::Tensor checked_offsets(const at::Tensor& offsets, c10::SymInt rows, std::string_view label);

/// Reduces the rows of each group to one row. A group without rows gets `empty`.
at::Tensor segment_reduce(const at::Tensor& values, const MappingTensors& mapping,
                          std::string_view op = "sum", const at::Scalar& empty = 0);

/// Returns the sum or mean of each group, added and stored in a `type` that is wider than the type
/// of the values. The values must be float32, and `type` float64.
at::Tensor widening_reduce(const at::Tensor& values, const MappingTensors& mapping,
                           std::string_view op, const at::Scalar& empty, at::ScalarType type);

/// Returns `w[r] = ∂out[g] / ∂x[r]` for each element, where g is the group of row r and has n rows.
/// The result has the compute type of the values.
///
///   var        w = 2 (x - mean) / n
///   std        w = (x - mean) / (n σ), or 0 if σ = 0
///   min, max   w = 1 / (the number of tied rows) where x attains the result, and 0 elsewhere
///   logsumexp  w = softmax(x)
///   prod       w = the product of the other rows
at::Tensor row_weights(const at::Tensor& values, const MappingTensors& mapping,
                       std::string_view op);

/// Gives each input row a copy of its group's row of `reduced`. This is the transpose of a sum.
at::Tensor broadcast(const at::Tensor& reduced, const MappingTensors& mapping);

/// Computes several of sum, mean, var, std, min and max of floats, in one visit to the rows. `ops`
/// names each at most once, in the form that `split_ops` reads.
std::vector<at::Tensor> statistics(const at::Tensor& values, const MappingTensors& mapping,
                                   std::string_view ops, const at::Scalar& empty);

/// Returns the gradient of `values`, given that of the result of each of `ops`. Those are either
/// as for `statistics`, or are "logsumexp" or "prod" alone.
at::Tensor reduction_gradient(const at::Tensor& values, at::TensorList grads,
                              const MappingTensors& mapping, std::string_view ops);

/// Returns the softmax of each row within its group, or its logarithm. Here and in the next
/// function, the order and the inverse of the mapping may be int32, as a graph holds them.
at::Tensor segment_softmax(const at::Tensor& values, const MappingTensors& mapping, bool log);

/// Returns the gradient of the input of `segment_softmax`, from its `result` and that result's.
at::Tensor softmax_gradient(const at::Tensor& result, const at::Tensor& grad,
                            const MappingTensors& mapping, bool log);

/// Returns a derivative of the row weights of a product, as product_derivative.cpp defines it. The
/// last dimension of `factors` holds the values and then each direction.
at::Tensor product_derivative(const at::Tensor& factors, const MappingTensors& mapping);

} // namespace keyreduce::detail
