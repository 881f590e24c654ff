#pragma once

// Two primitives that take an index instead of a mapping, and work along any dimension. On the CPU
// they need not sort the index (reduce/cpu/scatter/scatter.hpp). Each is the transpose of the
// other.
//
// The index broadcasts to the tensor that has the rows. A vector lies along `dim`. Any other index
// is aligned with the first dimensions of that tensor, and may have a size of 1 in each. `function`
// is the public function that errors name.

#include <string_view>

#include <ATen/core/Tensor.h>

#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail {

/// Reduces `values[..., r, ...]` into `out[..., index[..., r, ...], ...]`, where `out` has `groups`
/// entries along `dim`. A group without rows gets `empty`, or the position -1. The only `dtype` is
/// float64, for a sum or mean of float32.
at::Tensor scatter(const at::Tensor& values, const at::Tensor& index, std::int64_t dim,
                   c10::SymInt groups, std::string_view op, const at::Scalar& empty,
                   std::string_view function, ResultType dtype = {});

/// Returns `out[..., r, ...] = reduced[..., index[..., r, ...], ...]`, with `rows` entries along
/// `dim`.
at::Tensor gather(const at::Tensor& reduced, const at::Tensor& index, std::int64_t dim,
                  c10::SymInt rows, std::string_view function);

/// Returns the number of rows that `scatter` would put in each group, as int64. The result
/// broadcasts to that of `scatter`. Of `like`, only the number of dimensions counts.
at::Tensor count_rows(const at::Tensor& like, const at::Tensor& index, std::int64_t dim,
                      const c10::SymInt& rows, c10::SymInt groups, std::string_view function);

/// Returns whether `by_index` should call `scatter` instead of sorting its index. That is so on the
/// CPU, for narrow rows of any type but bool, and the ops sum, mean, min, max, argmin and argmax.
/// `scatter` itself still sorts for a min or max that has a gradient or a tangent.
bool is_faster_to_scatter(const at::Tensor& values, std::string_view op);

// The rest serves the kernels and the derivatives of the two primitives.

/// Requires `dim` to be a dimension of `tensor`, and returns it as a non-negative number.
std::int64_t checked_dim(const at::Tensor& tensor, std::int64_t dim, std::string_view function);

/// Checks the metadata of an index for `tensor`, and returns it as int32 or int64 with the same
/// number of dimensions. It has `rows` entries along `dim`, and one wherever it broadcasts.
at::Tensor aligned_index(const at::Tensor& index, const at::Tensor& tensor, std::int64_t dim,
                         const c10::SymInt& rows, std::string_view function);

/// Computes `scatter` from the primitives over a mapping, so it has their ops and derivatives.
at::Tensor scatter_by_sorting(const at::Tensor& values, const at::Tensor& index, std::int64_t dim,
                              const c10::SymInt& groups, std::string_view op,
                              const at::Scalar& empty, std::string_view function, ResultType dtype);

namespace kernels {

at::Tensor scatter(const at::Tensor& values, const at::Tensor& index, std::int64_t dim,
                   c10::SymInt groups, std::string_view op, const at::Scalar& empty,
                   std::string_view function, ResultType dtype);

at::Tensor gather(const at::Tensor& reduced, const at::Tensor& index, std::int64_t dim,
                  c10::SymInt rows, std::string_view function);

} // namespace kernels

} // namespace keyreduce::detail
