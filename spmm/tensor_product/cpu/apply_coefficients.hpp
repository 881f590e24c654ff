#pragma once

// The two loops that apply the coefficients of a path, once per node. S and B are defined in
// arithmetic.hpp. Include this header only in files that are compiled once per instruction set.

#include <cstdint>

#include "reduce/cpu/pack.hpp"
#include "spmm/tensor_product/cpu/loops.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class T> inline constexpr int lanes_of = register_bytes / sizeof(T);
template <class T> using Register = Pack<T, lanes_of<T>>;

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int register_count = 32;
#else
inline constexpr int register_count = 16;
#endif

/// Adds `own[k] += Σ_mj C[m, j, k] · S[m, j]`, for `vectors` vectors of channels.
template <class T>
KEYREDUCE_INLINE void add_from_matrix(const tensor_product::PathSlice<T>& given,
                                      std::int64_t vectors, const T* matrix, T* own) {
    using P = Register<T>;
    const tensor_product::PathSlice<T> slice = given;
    const std::int64_t stride = slice.components * slice.piece * lanes_of<T>;
    for (std::int64_t index = 0; index < slice.nonzeros.size; ++index) {
        const tensor_product::Nonzero<T> nonzero = slice.nonzeros[index];
        const T* from = matrix + (nonzero.matrix * lanes_of<T>);
        T* to = own + nonzero.own;
        for (std::int64_t v = 0; v < vectors; ++v, from += stride, to += lanes_of<T>) {
            P::load(from).fma(P::all(nonzero.value), P::load(to)).store(to);
        }
    }
}

/// Sets `B[m, j] = Σ_k C[m, j, k] · own[k]`, for all channels.
template <class T>
KEYREDUCE_INLINE void fill_matrix(const tensor_product::PathSlice<T>& given, const T* own,
                                  T* matrix) {
    using P = Register<T>;
    const tensor_product::PathSlice<T> slice = given;
    const std::int64_t stride = slice.components * slice.piece * lanes_of<T>;
    for (std::int64_t at = 0; at < slice.vectors * stride; at += lanes_of<T>) {
        P::all(0).store(matrix, at);
    }
    for (std::int64_t index = 0; index < slice.nonzeros.size; ++index) {
        const tensor_product::Nonzero<T> nonzero = slice.nonzeros[index];
        const T* from = own + nonzero.own;
        T* to = matrix + (nonzero.matrix * lanes_of<T>);
        for (std::int64_t v = 0; v < slice.vectors; ++v, from += lanes_of<T>, to += stride) {
            P::load(from).fma(P::all(nonzero.value), P::load(to)).store(to);
        }
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
