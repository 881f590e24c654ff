#pragma once

// A polynomial as a list of int64 tensors. The rows are those of
// spmm/tensor_product/contraction.hpp. Version 1 is
//
//   0         the marker of stored_format.hpp
//   1 to 4    `[n, 0]`, for the in components, the out components, the paths and the highest degree
//   5         the monomials
//   6         the offsets, as one column
//   7         the terms

#include <ATen/core/Tensor.h>

#include "spmm/tensor_product/contraction.hpp"

namespace keyreduce::detail {

struct PolynomialSizes {
    c10::SymInt in_components;
    c10::SymInt out_components;
    c10::SymInt paths;
    c10::SymInt degree;
};

/// Checks the metadata of a stored polynomial. The kernels check its contents.
PolynomialSizes polynomial_sizes(at::TensorList tensors);

/// Returns a view of the polynomial. The tensors must be dense, and must have passed
/// `polynomial_sizes`.
tensor_product::PolynomialCoefficients polynomial_coefficients(at::TensorList tensors);

} // namespace keyreduce::detail
