#pragma once

// A tensor product as a list of int64 tensors. The rows are those of
// spmm/tensor_product/coefficients.hpp. Version 1 is
//
//   0         the marker of stored_format.hpp
//   1 to 4    `[width, 0]`, for a row of the sources, the edges, the destinations and the weights
//   5         `[1, 0]` for the layout "mul_ir", and `[0, 0]` for "ir_mul"
//   6 to 8    the blocks of the sources, the edges and the destinations
//   9         the paths
//   10        the coefficients that are not zero

#include <array>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/tensor_product/coefficients.hpp"

namespace keyreduce::detail {

/// Checks the metadata of a stored product, and returns the width of each slot. The kernels check
/// its contents.
std::array<c10::SymInt, tensor_product::slot_count> product_widths(at::TensorList tensors);

/// Returns a view of the product. The tensors must be dense, and must have passed `product_widths`.
tensor_product::Coefficients product_coefficients(at::TensorList tensors);

} // namespace keyreduce::detail
