#pragma once

// The vector loops of the layers that act on each atom by itself. They are compiled once per
// instruction set. Every block is `[component][channel]`, with its channels in whole cache lines.

#include <cstdint>

#include "reduce/arithmetic.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::potential {

using tensor_product::line_size;
using tensor_product::List;
using tensor_product::Strided;

/// A tile has at most this many atoms, and a block at most this many components.
inline constexpr std::int64_t max_tile_atoms = 32;
inline constexpr std::int64_t max_components = 9;

/// `out[m, v] += Σ_u in[m, u] · weights[u, v]`, from one block to another.
struct BlockProduct {
    std::int64_t components;
    /// The input block starts at this column. It has `depth` channels, padded to `in_channels`.
    std::int64_t in_start;
    std::int64_t in_channels;
    std::int64_t depth;
    std::int64_t out_start;
    std::int64_t out_channels;
};

enum class Activation : std::uint8_t { identity, silu, sigmoid, tanh, ssp, abs, relu, elu };

/// `out[m, u] += factor · activation(in[argument + u]) · in[gated + m · channels + u]`. Without a
/// gated block, the last factor is 1.
struct GatePart {
    Activation activation;
    double factor;
    std::int64_t channels;
    std::int64_t components;
    std::int64_t argument;
    /// This is -1 if there is no gated block.
    std::int64_t gated;
    std::int64_t out;
};

/// A polynomial of the components of a row, for each channel by itself, as a sum over *groups*:
///
///   out[group.out] += monomials[group.factor] · Σ_terms coefficients[term] · monomials[term]
///
/// Monomial 0 is the number 1, the components follow it, and the `products` follow those.
struct Polynomial {
    struct Product {
        std::int32_t left;
        std::int32_t right;
    };
    struct Group {
        std::int32_t out;
        std::int32_t factor;
        /// A group has an even number of terms. They follow those of the group before it.
        std::int32_t terms;
    };

    std::int64_t channels;
    std::int64_t components;
    List<Product> products;
    List<Group> groups;
    List<std::int32_t> terms;
};

/// The arguments of a polynomial, for atoms of one element.
template <class T> struct PolynomialRows {
    std::int64_t atoms;
    /// These are `[vector of channels][term][channel]`.
    const T* coefficients;
    Strided<const T> in;
    /// This has room for two vectors per monomial.
    T* scratch;
};

template <class T> struct Loops {
    std::int64_t lanes;
    /// A matrix is packed in panels of this many columns, as `[panel][row][column]`. The last panel
    /// may be narrower.
    std::int64_t panel;
    void (*multiply)(const BlockProduct&, const T* packed, std::int64_t atoms, Strided<const T> in,
                     Strided<T> out);
    /// These two take the rows of one atom.
    void (*gate)(const GatePart&, const T* in, T* out);
    void (*differentiate_gate)(const GatePart&, const T* in, const T* grad_out, T* grad_in);
    void (*contract)(const Polynomial&, const PolynomialRows<T>&, Strided<T> out);
    void (*differentiate_contraction)(const Polynomial&, const PolynomialRows<T>&,
                                      Strided<const T> grad_out, Strided<T> grad_in);
    /// These two take a `size` of whole cache lines. The first adds `factor · from` to `to`.
    void (*add_scaled)(std::int64_t size, T factor, const T* from, T* to);
    T (*dot)(std::int64_t size, const T* left, const T* right);
};

/// Writes the matrix of a `product` in the order that `multiply` reads, from `entry(u, v)`.
template <class T, class Entry>
void pack_panels(const Loops<T>& loops, const BlockProduct& product, Entry entry, T* packed) {
    for (std::int64_t first = 0; first < product.out_channels; first += loops.panel) {
        const std::int64_t end = lesser(first + loops.panel, product.out_channels);
        for (std::int64_t u = 0; u < product.depth; ++u) {
            for (std::int64_t v = first; v < end; ++v) {
                *packed++ = static_cast<T>(entry(u, v));
            }
        }
    }
}

struct LoopsByType {
    Loops<float> float32;
    Loops<double> float64;
};

} // namespace keyreduce::detail::potential
