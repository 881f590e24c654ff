#pragma once

// The forward loop of radial_loops.hpp: S[m, j] = Σ_e (w[e] · f[e, m]) · y[e, j], in registers.
// Include this header only in files that are compiled once per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/isa.hpp"
#include "reduce/cpu/memory.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA::radial {

using namespace tensor_product;

/// Where S does not fit in the registers, the first pass over the edges stores their weights, and
/// the later passes load them.
enum class Weights : std::uint8_t { computed, stored, loaded };

/// One pass over the edges of one node. The pointers start at the pass's first channel and row.
template <class T> struct SumPass {
    const RadialEdge<T>* first;
    const RadialEdge<T>* end;
    Strided<const T> attributes;
    Strided<const T> features;
    /// The components of the features lie this many elements apart.
    std::int64_t channels;
    /// The first channel lies in this line of the tables, and this far into it.
    std::int64_t line;
    std::int64_t offset;
    T* weights;
    /// S has one row per vector of channels.
    Strided<T> matrix;
};

/// Returns how many cache lines of channels some vectors reach into.
template <class T> constexpr std::int64_t lines_of(std::int64_t vectors) {
    return ceil_div(vectors * lanes_of<T>, line_size<T>);
}

/// Computes `rows` rows of S for `vectors` vectors of channels. With `diagonal`, only S[m, m].
template <int rows, int piece, int vectors, Weights weights, bool diagonal, class T>
KEYREDUCE_LOOP void sum_pass(const SumPass<T>& given) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    constexpr std::int64_t line = line_size<T>;
    constexpr int columns = diagonal ? 1 : piece;
    const SumPass<T> pass = given;
    P sums[vectors * rows][columns];
    unrolled<vectors * rows>(
        [&](auto at) { unrolled<columns>([&](auto j) { sums[at][j] = P::all(0); }); });
    const T* y = pass.attributes.data;
    T* staged = pass.weights;
    std::int64_t fetched = 0;
    for (const RadialEdge<T>* edge = pass.first; edge != pass.end; ++edge) {
        const Strided<const T> table{edge->line(pass.line) + pass.offset, edge->stride};
        P w[vectors];
        unrolled<vectors>([&](auto v) {
            if constexpr (weights == Weights::loaded) {
                w[v] = P::load(staged, v * lanes);
            } else {
                const T* const row = table[v * lanes / line] + (v * lanes % line);
                w[v] = spline_value<P, radial_order>(edge->basis,
                                                     [&](int m) { return P::load(row, m * line); });
            }
            if constexpr (weights == Weights::stored) {
                w[v].store(staged, v * lanes);
            }
        });
        if constexpr (weights != Weights::loaded) {
            // Many edges read each row, so it is enough that each fetches one for the next
            // channels.
            unrolled<lines_of<T>(vectors)>(
                [&](auto at) { prefetch_line(table[lines_of<T>(vectors) + at] + fetched); });
            fetched ^= (radial_order - 1) * line;
        }
        const T* const features = pass.features[edge->source];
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
        y += pass.attributes.stride;
        staged += vectors * lanes;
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
template <class T> struct SumPlan {
    using Pass = void (*)(const SumPass<T>&);
    int rows = 0;
    int vectors = 0;
    Pass first = nullptr;
    Pass middle = nullptr;
    Pass last = nullptr;
};

/// Returns the plan that fills the registers best, if `available` vectors of channels are left.
template <int components, int piece, bool diagonal, class T, int vectors = most_radial_vectors>
SumPlan<T> plan_for(std::int64_t available) {
    // A row takes its sums and one product, and two more registers hold what is being loaded.
    constexpr int room = few_loops ? 1 : (register_count - 2) / ((diagonal ? 1 : piece) + 1);
    if constexpr (vectors > 1) {
        if constexpr (components * vectors <= room) {
            if (available >= vectors) {
                return {components, vectors,
                        sum_pass<components, piece, vectors, Weights::computed, diagonal, T>};
            }
        }
        return plan_for<components, piece, diagonal, T, vectors / 2>(available);
    } else if constexpr (components <= room || diagonal) {
        return {components, 1, sum_pass<components, piece, 1, Weights::computed, diagonal, T>};
    } else {
        constexpr int last_rows = ((components - 1) % room) + 1;
        return {room, 1, sum_pass<room, piece, 1, Weights::stored, false, T>,
                sum_pass<room, piece, 1, Weights::loaded, false, T>,
                sum_pass<last_rows, piece, 1, Weights::loaded, false, T>};
    }
}

template <class T> SumPlan<T> plan_for(const RadialPath<T>& path, std::int64_t available) {
    SumPlan<T> plan;
    with_piece(path.slice.piece, [&](auto piece) {
        if constexpr (piece > 1 && !few_loops) {
            if (path.is_diagonal) {
                plan = plan_for<piece, piece, true, T>(available);
                return;
            }
        }
        constexpr int size = piece;
        with_piece(static_cast<int>(path.slice.components), [&](auto components) {
            plan = plan_for<components, size, false, T>(available);
        });
    });
    return plan;
}

/// A few vectors of channels go through all nodes before the next, so that their columns of the
/// spline and of the features stay in the cache.
template <class T>
KEYREDUCE_LOOP void sum(const RadialPath<T>& path, const RadialRange<T>& range, Strided<T> messages,
                        T* matrix, T* weights) {
    constexpr int lanes = lanes_of<T>;
    const PathSlice<T>& slice = path.slice;
    for (std::int64_t vector = 0; vector < slice.vectors;) {
        const SumPlan<T> plan = plan_for(path, slice.vectors - vector);
        const std::int64_t channel = vector * lanes;
        for (std::int64_t node = 0; node < range.nodes; ++node) {
            const std::int64_t first = range.offsets[node];
            SumPass<T> pass{
                range.edges + first,
                range.edges + range.offsets[node + 1],
                {range.attributes[first] + slice.attribute_start, range.attributes.stride},
                {range.features.data + slice.feature_start + channel, range.features.stride},
                slice.channels,
                path.first_line + (channel / line_size<T>),
                channel % line_size<T>,
                weights,
                {matrix, slice.components * slice.piece * lanes}};
            plan.first(pass);
            for (std::int64_t m = plan.rows; m < slice.components; m += plan.rows) {
                pass.features.data += plan.rows * slice.channels;
                pass.matrix.data += plan.rows * slice.piece * lanes;
                (m + plan.rows < slice.components ? plan.middle : plan.last)(pass);
            }
            add_from_matrix(slice, plan.vectors, matrix, messages[node] + channel);
        }
        vector += plan.vectors;
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA::radial
