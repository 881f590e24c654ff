#pragma once

// The vector loops of the layers that act on each atom by itself. They are compiled once per
// instruction set. Every block is `[component][channel]`, with its channels in whole cache lines.

#include <cstdint>

#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::potential {

using tensor_product::line_size;
using tensor_product::Strided;

/// A tile has at most this many atoms, and a block at most this many components.
inline constexpr std::int64_t max_tile_atoms = 32;
inline constexpr std::int64_t max_components = 9;

/// A matrix is packed in panels of this many vectors, as `[panel][row][column]`. The last panel may
/// be narrower.
inline constexpr int panel_vectors = 2;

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

template <class T> struct Loops {
    std::int64_t lanes;
    void (*multiply)(const BlockProduct&, const T* packed, std::int64_t atoms, Strided<const T> in,
                     Strided<T> out);
    /// These two take the rows of one atom.
    void (*gate)(const GatePart&, const T* in, T* out);
    void (*differentiate_gate)(const GatePart&, const T* in, const T* grad_out, T* grad_in);
    /// Adds `factor · from` to `to`, for a `size` of whole cache lines.
    void (*add_scaled)(std::int64_t size, T factor, const T* from, T* to);
};

struct LoopsByType {
    Loops<float> float32;
    Loops<double> float64;
};

} // namespace keyreduce::detail::potential
