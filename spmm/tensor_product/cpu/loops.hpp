#pragma once

// The vector loops of this folder, which are compiled once per instruction set. The code that cuts
// a job into calls of them is compiled only once, which keeps the build short.
//
// The loops of the convolution read *padded* rows, in which each block is `[component][channel]`
// and the channels are filled up with zeros to whole vectors.

#include <cstdint>

#include "reduce/portability.hpp"
#include "reduce/types.hpp"
#include "spmm/tensor_product/coefficients.hpp"
#include "spmm/tensor_product/contraction.hpp"

namespace keyreduce::detail::tensor_product {

/// A matrix whose rows lie `stride` elements apart.
template <class T> struct Strided {
    T* data = nullptr;
    std::int64_t stride = 0;

    KEYREDUCE_INLINE T* operator[](std::int64_t row) const { return data + (row * stride); }
};

/// The loop that sums messages takes at most this many vectors of channels at a time.
inline constexpr int most_sum_vectors = 4;

/// The same columns of one row per edge.
template <class T> struct EdgeRows {
    T* const* rows = nullptr;
    std::int64_t column = 0;
};

/// A coefficient of a `PathSlice`, with the places of the two vectors that it connects.
template <class T> struct Nonzero {
    /// The first channel lies this many elements from the start of the node's own padded row.
    std::int64_t own;
    /// This is `m * piece + j`. The matrix S or B is `[vector of channels][m][j]`.
    std::int64_t matrix;
    T value;
};

/// One path, restricted to a piece of its edge block and of the block at the other end. S and B
/// are defined in arithmetic.hpp.
template <class T> struct PathSlice {
    /// The path's channels, and how many vectors hold them.
    std::int64_t channels;
    std::int64_t vectors;
    /// The components m of the other end that have coefficients: where they start in its padded
    /// row, and how many they are.
    std::int64_t feature_start;
    std::int64_t components;
    /// The components j of the edge: where they start in its row, and how many they are.
    std::int64_t attribute_start;
    int piece;
    List<Nonzero<T>> nonzeros;
    /// Whether C[m, j, k] is zero unless m = j, as it is for every product into a scalar.
    bool is_diagonal = false;
};

/// Memory that a loop fetches into the cache for a later call, while it computes.
struct Lookahead {
    /// The first `lines` cache lines from byte `offset` on, in one row per edge.
    const void* const* rows = nullptr;
    std::int64_t offset = 0;
    std::int64_t lines = 0;
};

/// What both loops read about some edges of one node.
template <class T> struct EdgeBatch {
    std::int64_t edges = 0;
    /// The padded row at the other end of each edge.
    const T* const* features = nullptr;
    const T* const* attributes = nullptr;
    /// The path's weights. `sum` reads whole vectors of them, and `dots` only the channels.
    EdgeRows<const T> weights{};
    /// With a spline, `weights` is the first of its padded rows that each edge reads. They lie
    /// `spline_stride` elements apart, and `bases` holds the values of the basis functions.
    bool is_spline = false;
    std::int64_t spline_stride = 0;
    const T* const* bases = nullptr;
    Lookahead lookahead{};
    /// Room for S or B.
    T* matrix = nullptr;
};

/// Where the derivatives by the weights and the attributes go. Either may be absent.
template <class T> struct DotResults {
    /// The derivative by the path's weights. Nothing is written past the last channel.
    EdgeRows<T> weights{};
    Lookahead lookahead{};
    /// Whether to add to `weights`, rather than overwrite them.
    bool accumulate = false;
    /// For each edge and j, a vector is added whose lanes sum to dy[j]. The vectors of successive
    /// edges lie `attribute_stride` elements apart.
    T* attributes = nullptr;
    std::int64_t attribute_stride = 0;
    /// With a spline, this takes the place of `weights`. For each edge and basis function, a vector
    /// is added whose lanes sum to the derivative by that function.
    T* bases = nullptr;
};

/// One path's channels in a row per edge, where the loops cannot access them in place.
template <class Void> struct StoredWeights {
    std::int64_t edges;
    EdgeRows<Void> rows;
    std::int64_t channels;
    Type type;
};

/// Below, `padded` holds the path's channels for each edge, in whole vectors.
template <class T> struct Loops {
    std::int64_t lanes;
    /// Adds the messages of the edges to the node's padded row `own`.
    void (*sum)(const PathSlice<T>&, const EdgeBatch<T>&, T* own);
    /// Takes the derivatives by weights and attributes, for the node's padded row `own`.
    void (*dots)(const PathSlice<T>&, const EdgeBatch<T>&, const T* own, const DotResults<T>&);
    /// Replaces the first `count` elements by the sums of the lanes of the first `count` vectors.
    /// There must be room for `count` rounded up to a multiple of the lanes.
    void (*sum_lanes)(T* vectors, std::int64_t count);
    void (*load_weights)(const StoredWeights<const void>&, T* padded);
    void (*store_weights)(const StoredWeights<void>&, const T* padded, bool accumulate);
    /// Runs a contraction for one node, with `lanes` elements of `scratch` per pack that it needs.
    void (*contract)(const ContractionJob&, std::int64_t node, std::int64_t species, T* scratch);
};

/// The loops of one instruction set.
struct LoopsByType {
    Loops<float> float32;
    Loops<double> float64;
};

} // namespace keyreduce::detail::tensor_product
