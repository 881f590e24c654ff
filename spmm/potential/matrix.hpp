#pragma once

// Arithmetic on cells, whose rows are their vectors.

#include <cmath>

#include "spmm/potential/include/keyreduce/potential.hpp"

namespace keyreduce::detail::potential {

using Vector = Potential::Vector;
using Matrix = Potential::Matrix;

inline double dot(const Vector& a, const Vector& b) {
    return (a[0] * b[0]) + (a[1] * b[1]) + (a[2] * b[2]);
}

inline double norm(const Vector& a) { return std::sqrt(dot(a, a)); }

inline Vector cross(const Vector& a, const Vector& b) {
    return {(a[1] * b[2]) - (a[2] * b[1]), (a[2] * b[0]) - (a[0] * b[2]),
            (a[0] * b[1]) - (a[1] * b[0])};
}

inline Vector scaled(const Vector& a, double factor) {
    return {a[0] * factor, a[1] * factor, a[2] * factor};
}

inline Vector minus(const Vector& a, const Vector& b) {
    return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}

/// Returns the row `a` times the matrix `b`.
inline Vector times(const Vector& a, const Matrix& b) {
    const auto column = [&](int at) { return dot(a, {b[0][at], b[1][at], b[2][at]}); };
    return {column(0), column(1), column(2)};
}

inline double determinant(const Matrix& a) { return dot(a[0], cross(a[1], a[2])); }

/// Returns the reciprocal vectors: row i has the product 1 with `a[i]`, and 0 with the other rows.
inline Matrix reciprocal(const Matrix& a) {
    const double factor = 1 / determinant(a);
    return {scaled(cross(a[1], a[2]), factor), scaled(cross(a[2], a[0]), factor),
            scaled(cross(a[0], a[1]), factor)};
}

} // namespace keyreduce::detail::potential
