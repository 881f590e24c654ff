#pragma once

// The loop that sums messages: S[m, j] = Σ_e (w[e] · f[e, m]) · y[e, j], in registers. Include this
// header only in files that are compiled once per instruction set.
//
// The loop is a template on `Edges`, a cursor over the edges of one node, which knows where their
// weights come from. It has these members:
//
//   Value                        the type of the arithmetic
//   is_done(), advance()
//   features(), attributes()     the padded row at the edge's other end, and the edge's own row
//   weights(Register (&w)[n])    gives the edge's weights for the n vectors of channels of a pass

#include <cstdint>

#include "reduce/cpu/isa.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA::convolution {

using namespace tensor_product;

/// Where S does not fit in the registers, the first pass over the edges stores their weights, and
/// the later passes load them.
enum class Weights : std::uint8_t { computed, stored, loaded };

/// One pass over the edges of one node.
template <class T> struct SumPass {
    /// The pass's first feature and first attribute lie in these columns.
    std::int64_t feature_start;
    std::int64_t attribute_start;
    /// The components of the features lie this many elements apart.
    std::int64_t channels;
    /// This has room for one vector of weights per edge.
    T* weights;
    /// S has one row per vector of channels.
    Strided<T> matrix;
};

/// Computes `rows` rows of S for `vectors` vectors of channels. With `diagonal`, only S[m, m].
template <int rows, int piece, int vectors, Weights weights, bool diagonal, class Edges,
          class T = typename Edges::Value>
KEYREDUCE_LOOP void sum_pass(const Edges& edges, const SumPass<T>& given) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    constexpr int columns = diagonal ? 1 : piece;
    const SumPass<T> pass = given;
    P sums[vectors * rows][columns];
    unrolled<vectors * rows>(
        [&](auto at) { unrolled<columns>([&](auto j) { sums[at][j] = P::all(0); }); });
    T* staged = pass.weights;
    for (Edges edge = edges; !edge.is_done(); edge.advance(), staged += lanes) {
        P w[vectors];
        if constexpr (weights == Weights::loaded) {
            w[0] = P::load(staged);
        } else {
            edge.weights(w);
        }
        if constexpr (weights == Weights::stored) {
            w[0].store(staged);
        }
        const T* const y = edge.attributes() + pass.attribute_start;
        const T* const features = edge.features() + pass.feature_start;
        const auto feature = [&](int at) {
            return P::load(features + ((at % rows) * pass.channels), (at / rows) * lanes);
        };
        if constexpr (piece == 1) {
            unrolled<vectors>([&](auto v) { w[v] = w[v] * P::all(y[0]); });
            unrolled<vectors * rows>(
                [&](auto at) { sums[at][0] = feature(at).fma(w[at / rows], sums[at][0]); });
        } else if constexpr (diagonal) {
            unrolled<vectors * rows>([&](auto at) {
                sums[at][0] = (feature(at) * w[at / rows]).fma(P::all(y[at % rows]), sums[at][0]);
            });
        } else {
            P weighted[vectors * rows];
            unrolled<vectors * rows>([&](auto at) { weighted[at] = feature(at) * w[at / rows]; });
            add_outer_product(sums, weighted, y);
        }
    }
    unrolled<vectors * rows>([&](auto at) {
        unrolled<columns>([&](auto j) {
            const int m = at % rows;
            sums[at][j].store(pass.matrix[at / rows], ((m * piece) + (diagonal ? m : j)) * lanes);
        });
    });
}

/// The passes that compute all rows of S for `vectors` vectors. Each takes `rows` rows, except that
/// the last may take fewer.
template <class Edges> struct SumPlan {
    using Pass = void (*)(const Edges&, const SumPass<typename Edges::Value>&);
    int rows = 0;
    int vectors = 0;
    Pass first = nullptr;
    Pass middle = nullptr;
    Pass last = nullptr;
};

/// Returns the plan that fills the registers best, if `available` vectors of channels are left.
template <int components, int piece, bool diagonal, class Edges, int vectors = most_sum_vectors>
SumPlan<Edges> plan_for(std::int64_t available) {
    // A row takes its sums and one product, and two more registers hold what is being loaded.
    constexpr int room = few_loops ? 1 : (register_count - 2) / ((diagonal ? 1 : piece) + 1);
    if constexpr (vectors > 1) {
        if constexpr (components * vectors <= room) {
            if (available >= vectors) {
                return {components, vectors,
                        sum_pass<components, piece, vectors, Weights::computed, diagonal, Edges>};
            }
        }
        return plan_for<components, piece, diagonal, Edges, vectors / 2>(available);
    } else if constexpr (components <= room || diagonal) {
        return {components, 1, sum_pass<components, piece, 1, Weights::computed, diagonal, Edges>};
    } else {
        constexpr int last_rows = ((components - 1) % room) + 1;
        return {room, 1, sum_pass<room, piece, 1, Weights::stored, false, Edges>,
                sum_pass<room, piece, 1, Weights::loaded, false, Edges>,
                sum_pass<last_rows, piece, 1, Weights::loaded, false, Edges>};
    }
}

template <class Edges, class T>
SumPlan<Edges> plan_for(const PathSlice<T>& slice, std::int64_t available) {
    SumPlan<Edges> plan;
    with_piece(slice.piece, [&](auto piece) {
        if constexpr (piece > 1 && !few_loops) {
            if (slice.is_diagonal) {
                plan = plan_for<piece, piece, true, Edges>(available);
                return;
            }
        }
        constexpr int size = piece;
        with_piece(static_cast<int>(slice.components), [&](auto components) {
            plan = plan_for<components, size, false, Edges>(available);
        });
    });
    return plan;
}

/// Adds the messages of one node's `edges` to its padded row `own`, for the plan's vectors from
/// `channel` on. `matrix` has room for the slice's S, and `weights` for one vector per edge.
template <class Edges, class T>
KEYREDUCE_INLINE void sum_edges(const SumPlan<Edges>& plan, const PathSlice<T>& slice,
                                std::int64_t channel, const Edges& edges, T* own, T* matrix,
                                T* weights) {
    constexpr int lanes = lanes_of<T>;
    SumPass<T> pass{slice.feature_start + channel,
                    slice.attribute_start,
                    slice.vectors * lanes,
                    weights,
                    {matrix, slice.components * slice.piece * lanes}};
    plan.first(edges, pass);
    for (std::int64_t m = plan.rows; m < slice.components; m += plan.rows) {
        pass.feature_start += plan.rows * pass.channels;
        pass.matrix.data += plan.rows * slice.piece * lanes;
        (m + plan.rows < slice.components ? plan.middle : plan.last)(edges, pass);
    }
    add_from_matrix(slice, plan.vectors, matrix, own + channel);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA::convolution
