#pragma once

// The job behind the tensor-product convolution and all of its derivatives. Those are the partial
// derivatives of one form, which is linear in each of its four operands:
//
//   T(x, y, z, w) = Σ w[e, p, u] · C_p[i, j, k]
//                     · x[src(e), a, u, i] · y[e, b, j] · z[dst(e), c, u, k]
//
// The sum is over the edges e, the paths p = (a, b, c), the channels u and the components i, j, k.
// The convolution is ∂T/∂z. With the gradient of its result in the place of z, the gradients of its
// inputs are ∂T/∂x, ∂T/∂y and ∂T/∂w. Higher derivatives are sums of such terms.

#include <cstdint>

#include "reduce/jobs.hpp"
#include "reduce/mapping.hpp"
#include "reduce/types.hpp"
#include "spmm/jobs.hpp"
#include "spmm/tensor_product/coefficients.hpp"

namespace keyreduce::detail::tensor_product {

/// A second derivative has three terms. Callers cut longer sums into several jobs.
inline constexpr int max_terms = 3;

/// A cubic spline is a combination of this many neighbouring rows of coefficients.
inline constexpr int spline_order = 4;

/// The form T at one choice of operands, and the partial derivatives that are taken of it.
struct Term {
    /// Each slot has a matrix, which may be null if that slot's derivative is the only one taken.
    Input operands[slot_count];
    /// The derivative by a slot that is marked here is added to that slot's result.
    bool differentiated[slot_count] = {};
};

/// The edges, grouped by one of their ends.
struct Neighbours {
    /// A compact mapping with one group per node. Its entries are the edges.
    Mapping mapping;
    /// The node at the other end of each entry.
    spmm::RowIds nodes;
    /// The position of each entry in the caller's order of the edges.
    spmm::RowIds edges;
};

/// Where the weights w[e] of an edge come from.
struct WeightSource {
    enum class Kind : std::uint8_t {
        /// w[e] is row e of the operand.
        per_edge,
        /// w[e] is row `rows[e]` of the operand.
        per_type,
        /// w[e] = Σ_m operand[e, m] · spline[rows[e] + m], for m below `spline_order`. The operand
        /// holds the values of the basis functions, and the form is linear in those too.
        spline,
    };

    Kind kind = Kind::per_edge;
    /// The type of the operands in the weight slot. For a spline it is the job's `arithmetic`.
    Type type = Type::float32;
    /// An id per edge, in the caller's order, unless the weights are per edge.
    spmm::RowIds rows;
    /// The constant coefficients of a spline, of the job's `arithmetic` type.
    Input spline;
};

struct ConvolutionJob {
    Coefficients product;
    /// float32 or float64. All matrices have this type, except those of the weight slot.
    Type arithmetic = Type::float32;
    Term terms[max_terms];
    int term_count = 0;
    /// The edges grouped by destination. ∂T/∂z, ∂T/∂y and ∂T/∂w need them.
    Neighbours by_destination;
    /// The edges grouped by source. ∂T/∂x needs them.
    Neighbours by_source;
    WeightSource weights;

    /// For each slot: the dense result, which is written whole, or null. The derivative by the
    /// weights has one row per edge, even for weights per type, unless `ranks` is given.
    void* results[slot_count] = {};
    Type weight_result_type = Type::float32;
    /// ranks[e] counts the earlier edges of edge e's type. Only the CPU takes it, for weights per
    /// type. The derivative by the weights then has one row per type, of the `arithmetic` type, and
    /// the rows of types without edges are left alone.
    const std::uint8_t* ranks = nullptr;
    /// The greatest rank is `rank_count - 1`.
    int rank_count = 1;

    /// Returns the edges in the order in which the result of `end` is summed.
    KEYREDUCE_INLINE const Neighbours& neighbours(Slot end) const {
        return end == source ? by_source : by_destination;
    }
};

} // namespace keyreduce::detail::tensor_product
