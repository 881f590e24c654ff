#pragma once

// A radial table is a cubic B-spline. In the interval k between two knots its value is
//
//   w(r) = Σ_m B[k, m](r − knots[k]) · rows[type, k + m],    for m from 0 to 3,
//
// where each basis function B[k, m] is a cubic polynomial. As a list of tensors, version 1 is
//
//   0    the marker of stored_format.hpp
//   1    `[1, 0]` if each edge type has its own spline, and `[0, 0]` if there is only one
//   2    the knots `[intervals + 1]`, as the bits of float64
//   3    the basis functions `[intervals, power, m]`, as the bits of float64
//   4    the rows `[types, intervals + 3, weights]`, as the bits of float64
//   5    the same rows as the bits of float32, so that no call has to convert them

#include <cstdint>
#include <tuple>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// The metadata of a stored table fit together.
struct StoredRadialTable {
    bool is_typed;
    at::Tensor knots;
    at::Tensor basis;
    at::Tensor float64_rows;
    at::Tensor float32_rows;

    static StoredRadialTable load(at::TensorList tensors);
};

/// Returns the values `[edges, 4]` of the basis functions at the `distances`, and the
/// interval of each distance. This is the primitive `_spline_basis`.
std::tuple<at::Tensor, at::Tensor> spline_basis(const StoredRadialTable& table,
                                                const at::Tensor& distances);

} // namespace keyreduce::detail
