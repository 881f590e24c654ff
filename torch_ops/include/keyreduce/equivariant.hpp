#pragma once

/// \file
/// The message passing and the product basis of equivariant potentials such as NequIP and MACE.
///
/// The library knows no group theory. It takes tables of coefficients, because their signs and
/// scales differ between versions of e3nn, and a trained model is right only with its own.

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"
#include "keyreduce/sparse_graph.hpp"

namespace keyreduce::equivariant {

/// `channels * components` neighbouring columns. The irreps `64x1o` are `{64, 3}`.
struct FeatureBlock {
    std::int64_t channels;
    std::int64_t components;
};

/// The positions of the node block and the edge block that a path multiplies, and of the block of
/// the result that it adds to. The first and the last must have equal channels.
struct Path {
    std::int64_t node_block;
    std::int64_t edge_block;
    std::int64_t out_block;
};

/// The constant part of a convolution: e3nn's "uvu" tensor product, as a table.
class KEYREDUCE_API TensorProduct {
public:
    /// `edge_blocks` holds the components of each block. `coefficients` has one dense tensor
    /// `[node components, edge components, out components]` per path, with any scale included.
    /// `layout` is the order inside a block: "mul_ir" is `[channel][component]`, as in e3nn, and
    /// "ir_mul" is `[component][channel]`.
    TensorProduct(const std::vector<FeatureBlock>& node_blocks, at::IntArrayRef edge_blocks,
                  const std::vector<FeatureBlock>& out_blocks, const std::vector<Path>& paths,
                  at::TensorList coefficients, std::string_view layout = "mul_ir");

    /// Takes back what `tensors()` gave, in this release or an earlier one.
    static TensorProduct from_tensors(at::TensorList tensors);

    /// Returns the stored form. Its layout is private, and versioned.
    const std::vector<at::Tensor>& tensors() const { return tensors_; }

    /// Returns the same product on `device`.
    TensorProduct to(at::Device device, bool non_blocking = false) const;

private:
    explicit TensorProduct(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}

    std::vector<at::Tensor> tensors_;
};

/// Sums over the edges e = (src → dst) and the paths p = (a, b, c):
///
///     out[dst, c, u, k] += weights[e, p, u] · Σ_ij coefficients[p][i, j, k]
///                          · node_features[src, a, u, i] · edge_attributes[e, b, j]
///
/// Each tensor is a matrix whose rows hold its blocks, or its paths, one after the other. With
/// `per_type`, `weights` has one row per edge type of the graph, instead of one per edge.
KEYREDUCE_API at::Tensor convolve(const SparseGraph& graph, const TensorProduct& product,
                                  const at::Tensor& node_features,
                                  const at::Tensor& edge_attributes, const at::Tensor& weights,
                                  bool per_type = false);

/// A constant cubic spline from a distance to the weights of a convolution, or one such spline per
/// edge type. Python's `RadialTable.fit` makes it.
class KEYREDUCE_API RadialTable {
public:
    /// Takes back what `tensors()` gave, in this release or an earlier one.
    static RadialTable from_tensors(at::TensorList tensors);

    /// Returns the stored form. Its layout is private, and versioned.
    const std::vector<at::Tensor>& tensors() const { return tensors_; }

    /// Returns the same table on `device`.
    RadialTable to(at::Device device, bool non_blocking = false) const;

private:
    explicit RadialTable(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}

    std::vector<at::Tensor> tensors_;
};

/// `convolve` with the weights `table(distances)`, which are never stored. A distance outside the
/// table's range, or NaN, is an error.
KEYREDUCE_API at::Tensor convolve_radial(const SparseGraph& graph, const TensorProduct& product,
                                         const at::Tensor& node_features,
                                         const at::Tensor& edge_attributes,
                                         const at::Tensor& distances, const RadialTable& table);

/// The constant part of a symmetric contraction: MACE's product basis, as a table.
class KEYREDUCE_API Polynomial {
public:
    /// Each tensor is `[out components, in components (ν times), paths]`, for a degree ν from 1 to
    /// 8. It need not be symmetric.
    explicit Polynomial(at::TensorList coefficients);

    /// Takes back what `tensors()` gave, in this release or an earlier one.
    static Polynomial from_tensors(at::TensorList tensors);

    /// Returns the stored form. Its layout is private, and versioned.
    const std::vector<at::Tensor>& tensors() const { return tensors_; }

    /// Returns the same polynomial on `device`.
    Polynomial to(at::Device device, bool non_blocking = false) const;

private:
    Polynomial() = default;

    std::vector<at::Tensor> tensors_;
};

/// Sums over the tensors t of the polynomial and their paths p:
///
///     out[n, u, k] += weights[species[n], p, u] · Σ_i coefficients[t][k, i₁, …, i_ν, p]
///                     · features[n, u, i₁] ⋯ features[n, u, i_ν]
///
/// `features` is `[nodes, channels, in components]`, and `weights` is `[species, all paths,
/// channels]`, with the paths of each tensor in turn.
KEYREDUCE_API at::Tensor contract(const Polynomial& polynomial, const at::Tensor& features,
                                  const at::Tensor& weights, const at::Tensor& species);

} // namespace keyreduce::equivariant
