#pragma once

// The convolution as frozen potentials call it. Its weights are a spline of the distance, and its
// edge attributes are spherical harmonics. One traversal of the edges gives all first derivatives.

#include <cstdint>

#include "spmm/tensor_product/cpu/loops.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::tensor_product {

/// The elements of one cache line. These loops need the channels of every block in whole lines.
template <class T> inline constexpr std::int64_t line_size = 64 / sizeof(T);

/// The spline is quintic. For the same error, it has five to ten times fewer rows than a cubic one,
/// so the tables of many pairs of elements fit in the cache.
inline constexpr int radial_order = 6;

/// An edge's weights are `w = Σ_m basis[m] · row[m]`, over the rows of the spline from `rows` on.
/// Their derivative by the distance is `w′ = Σ_m slopes[m] · row[m]`.
template <class T> struct RadialEdge {
    /// A table is `[line of channels][row][channel]`, so the rows that an edge reads are
    /// contiguous. This points into line 0, and the lines lie `stride` elements apart.
    const T* rows;
    std::int32_t stride;
    /// The edge reads this row of the features, and adds to the row `gradient_row` of their
    /// gradient.
    std::int32_t source;
    T basis[radial_order];
    T slopes[radial_order];
    std::int32_t gradient_row;

    KEYREDUCE_INLINE const T* line(std::int64_t index) const { return rows + (index * stride); }
};

/// Returns how many numbers an edge's gradient has for an edge block of this many components. They
/// are dE/dr, then dE/dy[j] for each component, and then zeros up to a power of two. A block of one
/// component is a constant harmonic, and has only dE/dr.
KEYREDUCE_INLINE constexpr int gradient_size(std::int64_t components) {
    return components == 1 ? 1 : (components < 4 ? 4 : (components < 8 ? 8 : 16));
}

/// A slice that covers a whole block of harmonics.
template <class T> struct RadialPath {
    PathSlice<T> slice;
    /// The path's weights are in the lines of the tables from this one on.
    std::int64_t first_line;
};

/// The edges into a range of nodes. Those of node n are `offsets[n]` up to `offsets[n + 1]`.
template <class T> struct RadialRange {
    std::int64_t nodes;
    const std::int32_t* offsets;
    const RadialEdge<T>* edges;
    Strided<const T> attributes;
    Strided<const T> features;
};

template <class T> struct RadialGradients {
    /// The given gradient of the messages, with one row per node of the range.
    Strided<const T> messages;
    /// The loops add to these two. `features` may be null if the source blocks are scalars.
    Strided<T> features;
    Strided<T> edges;
};

template <class T> struct RadialLoops {
    std::int64_t lanes;
    /// Adds the messages of one path to a row per node. It fetches the `most_sum_vectors` lines of
    /// the tables that follow the path's. `matrix` has room for the path's S, and `weights` for one
    /// vector per edge of a node.
    void (*sum)(const RadialPath<T>&, const RadialRange<T>&, Strided<T> messages, T* matrix,
                T* weights);
    /// Adds the derivatives of paths that agree in their source block, their edge block and
    /// `is_diagonal`. `edges` starts at that edge block's numbers, and `matrices` has room for the
    /// B of every path.
    void (*differentiate)(List<RadialPath<T>>, const RadialRange<T>&, const RadialGradients<T>&,
                          T* matrices);
};

struct RadialLoopsByType {
    RadialLoops<float> float32;
    RadialLoops<double> float64;
};

} // namespace keyreduce::detail::tensor_product
