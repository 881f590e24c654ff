#pragma once

// The derivatives of one edge, for one vector of channels, from the node's matrix B of
// arithmetic.hpp. The sums over m and j can be taken in either order:
//
//   t[m]   = Σ_j B[m, j] · y[j]             q[j]   = Σ_m f[m] · B[m, j]
//   dw     = Σ_m f[m] · t[m]                dw     = Σ_j y[j] · q[j]
//   dy[j] += Σ_m (w · f[m]) · B[m, j]       dy[j] += w · q[j]
//   df[m] += w · t[m]                       df[m] += Σ_j B[m, j] · (w · y[j])
//
// For an M × J matrix, the left takes 2MJ + 3M operations and the right 2MJ + 3J. Without df, they
// take 2MJ + 2M and MJ + 2J. Include this header only in files that are compiled once per
// instruction set.

#include <cstdint>

#include "spmm/tensor_product/cpu/apply_coefficients.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA::convolution {

/// What a loop over edges knows when it is compiled.
struct DerivativeShape {
    /// M, or 0 where that is left to run time.
    int rows;
    int piece;
    bool is_diagonal;
    bool grad_features;
    bool grad_attributes;

    /// Returns whether the right column above is the cheaper one.
    constexpr bool sums_features_first() const {
        // An M that is left to run time is at least 7 where df is wanted.
        return !is_diagonal && rows != 1 && (!grad_features || piece < (rows > 0 ? rows : 7));
    }
};

/// One vector of channels of each of the `rows` components of an edge's features.
template <class T> struct FeatureVectors {
    const T* values;
    /// This is read only if df is wanted.
    T* gradients;
    std::int64_t column;
    std::int64_t stride;
    std::int64_t rows;
};

/// Loads a vector. If it `is_reused`, this keeps it in a register, where GCC would load it again
/// for each use. The loads would then bound the speed of the reverse loop.
template <bool is_reused, class T>
KEYREDUCE_INLINE Register<T> load_once(const T* row, std::int64_t column) {
    Register<T> pack = Register<T>::load(row, column);
#if defined(__AVX2__) && !defined(__clang__)
    if constexpr (is_reused) {
        asm("" : "+v"(pack.vector));
    }
#endif
    return pack;
}

/// Returns dw, and adds to `dy` and to the gradient of the features.
template <DerivativeShape shape, class T, class P = Register<T>>
KEYREDUCE_INLINE P differentiate_vector(const FeatureVectors<T>& features, const T* matrix, P w,
                                        const P* y, P* dy) {
    constexpr int piece = shape.piece;
    constexpr int lanes = lanes_of<T>;
    const auto each_component = [&](auto visit) {
        if constexpr (shape.rows > 0) {
            unrolled<shape.rows>(
                [&](auto m) { visit(m, features.column + (m * features.stride)); });
        } else {
            visit(0, features.column);
            for (std::int64_t m = 1; m < features.rows; ++m) {
                visit(m, features.column + (m * features.stride));
            }
        }
    };
    P dw;
    if constexpr (shape.sums_features_first()) {
        P q[piece];
        each_component([&](auto m, std::int64_t column) {
            P feature = load_once<(piece > 1)>(features.values, column);
            P df = shape.grad_features ? P::load(features.gradients, column) : feature;
            unrolled<piece>([&](auto j) {
                P b = load_once<shape.grad_features>(matrix, ((m * piece) + j) * lanes);
                q[j] = m == 0 ? feature * b : feature.fma(b, q[j]);
                df = b.fma(w * y[j], df);
            });
            if constexpr (shape.grad_features) {
                df.store(features.gradients, column);
            }
        });
        unrolled<piece>([&](auto j) {
            dw = j == 0 ? q[j] * y[j] : q[j].fma(y[j], dw);
            if constexpr (shape.grad_attributes) {
                dy[j] = w.fma(q[j], dy[j]);
            }
        });
    } else {
        each_component([&](auto m, std::int64_t column) {
            P feature = load_once<shape.grad_attributes>(features.values, column);
            P weighted = feature * w;
            P t;
            unrolled<(shape.is_diagonal ? 1 : piece)>([&](auto at) {
                const int j = shape.is_diagonal ? static_cast<int>(m) : at;
                P b = load_once<shape.grad_attributes>(matrix, ((m * piece) + j) * lanes);
                t = at == 0 ? b * y[j] : b.fma(y[j], t);
                if constexpr (shape.grad_attributes) {
                    dy[j] = weighted.fma(b, dy[j]);
                }
            });
            dw = m == 0 ? feature * t : feature.fma(t, dw);
            if constexpr (shape.grad_features) {
                w.fma(t, P::load(features.gradients, column)).store(features.gradients, column);
            }
        });
    }
    return dw;
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA::convolution
