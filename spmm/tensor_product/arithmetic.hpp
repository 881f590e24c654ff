#pragma once

// The arithmetic of the convolution, on the packs of any back end. The lanes of a pack are
// channels.
//
// The coefficients C do not depend on the edge, so they are applied once per node, not once per
// edge. For the sum into a node, with f the features at the other end of each edge,
//
//   S[m, j] = Σ_e (w[e] · f[e, m]) · y[e, j]
//   out[k]  = Σ_mj C[m, j, k] · S[m, j]
//
// The edges thus only feed an outer product, whose loop is the same for every product. Likewise,
// the derivatives by the weights and the attributes of an edge into a node with the features z are
//
//   B[m, j] = Σ_k C[m, j, k] · z[k]
//   q[j]    = Σ_m f[m] · B[m, j]
//   dw      = Σ_j y[j] · q[j]
//   dy[j]   = Σ_u w · q[j]

#include <cstdint>

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::tensor_product {

/// Loops are compiled for 1, 3, 5, 7 and 9 components of the edge, which are the sizes 2l + 1 of
/// spherical harmonics up to l = 4. Any other block is cut into pieces of those sizes.
inline constexpr int max_piece = 9;

/// Returns the size of the next piece of a block that has `remaining` components left.
KEYREDUCE_INLINE constexpr int piece_size(std::int64_t remaining) {
    const auto most = static_cast<int>(lesser<std::int64_t>(remaining, max_piece));
    return most % 2 == 0 ? most - 1 : most;
}

/// Calls `body(StaticIndex<size>())`, for a `size` that `piece_size` gave.
template <int candidate = 1, class Body> KEYREDUCE_INLINE void with_piece(int size, Body body) {
    if constexpr (candidate < max_piece) {
        if (size != candidate) {
            return with_piece<candidate + 2>(size, body);
        }
    }
    body(StaticIndex<candidate>());
}

/// Adds one edge to the outer product: `sums[m][j] += weighted[m] · attributes[j]`.
template <int rows, int piece, class Pack>
KEYREDUCE_INLINE void add_outer_product(Pack (&sums)[rows][piece], const Pack (&weighted)[rows],
                                        const typename Pack::Value* attributes) {
    unrolled<piece>([&](auto j) {
        Pack attribute = Pack::all(attributes[j]);
        unrolled<rows>([&](auto m) { sums[m][j] = weighted[m].fma(attribute, sums[m][j]); });
    });
}

/// Returns the value of a spline, `Σ_m basis[m] · row(m)`.
template <class Pack, int order = spline_order, class Row>
KEYREDUCE_INLINE Pack spline_value(const typename Pack::Value* basis, Row row) {
    Pack value = row(0) * Pack::all(basis[0]);
    unrolled<order - 1>([&](auto m) { value = row(m + 1).fma(Pack::all(basis[m + 1]), value); });
    return value;
}

} // namespace keyreduce::detail::tensor_product
