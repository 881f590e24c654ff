#pragma once

// The reverse loop of radial_loops.hpp. With the matrix B of arithmetic.hpp for the node, each edge
// computes t[m] = Σ_j B[m, j] · y[j], and from it
//
//   df[m] += w · t[m]
//   dr    += Σ_u w′ · Σ_m f[m] · t[m]
//   dy[j] += Σ_u Σ_m (w · f[m]) · B[m, j]
//
// dr and dy stay vectors over the channels u until all paths of the call are done. Include this
// header only in files that are compiled once per instruction set.

#include <cstdint>
#include <utility>

#include "reduce/cpu/isa.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA::radial {

using namespace tensor_product;

/// Adds the sum of the lanes of `packs[i]` to `totals[i]`, for a `count` that is a power of two.
template <int count, class T, int lanes, int half = lanes / 2>
KEYREDUCE_INLINE void add_lane_sums(const Pack<T, lanes>* packs, T* totals) {
    using P = Pack<T, lanes>;
    if constexpr (count > lanes) {
        add_lane_sums<count / 2>(packs, totals);
        add_lane_sums<count / 2>(packs + (count / 2), totals + (count / 2));
    } else if constexpr (count > 1) {
        // Two packs become one, in which each has half as many lanes.
        const auto fold = [&]<int... i>(auto a, auto b, std::integer_sequence<int, i...>) {
            return __builtin_shufflevector(a, b, ((i & half) != 0 ? lanes + i : i)...) +
                   __builtin_shufflevector(a, b,
                                           ((i & half) != 0 ? lanes + i - half : i + half)...);
        };
        P folded[count / 2];
        unrolled<count / 2>([&](auto i) {
            folded[i] = {fold(packs[i].vector, packs[i + (count / 2)].vector,
                              std::make_integer_sequence<int, lanes>())};
        });
        add_lane_sums<count / 2, T, lanes, half / 2>(folded, totals);
    } else if constexpr (half == 0) {
        (packs[0] + P::load(totals)).store(totals);
    } else if constexpr (lanes == 2 * half) {
        *totals += packs[0].reduce_add();
    } else {
        // Each total still has `2 * half` neighbouring lanes. Adding pairs of them halves the pack.
        const auto pairs = [&]<int... i>(auto all, std::integer_sequence<int, i...>) {
            return __builtin_shufflevector(all, all, (2 * i)...) +
                   __builtin_shufflevector(all, all, ((2 * i) + 1)...);
        };
        const Pack<T, lanes / 2> halved{
            pairs(packs[0].vector, std::make_integer_sequence<int, lanes / 2>())};
        add_lane_sums<1, T, lanes / 2, half / 2>(&halved, totals);
    }
}

/// Loads a vector. If it `is_reused`, this keeps it in a register, where GCC would load it again
/// for each use. The loads would then bound the speed of the reverse loop.
template <bool is_reused, class T>
KEYREDUCE_INLINE Register<T> load_once(const T* row, std::int64_t column) {
    Register<T> pack = Register<T>::load(row, column);
#if defined(__AVX2__) && !defined(__clang__)
    if constexpr (is_reused) {
        asm("" : "+v"(pack.vector));
    }
#endif
    return pack;
}

/// Runs the edges of one node. `known_rows` is the number of components of the source block, or 0
/// where that is left to run time.
template <int known_rows, int piece, bool diagonal, bool grad_features, class T>
KEYREDUCE_LOOP void differentiate_node(List<RadialPath<T>> paths, const RadialRange<T>& given_range,
                                       const RadialGradients<T>& given_gradients, std::int64_t node,
                                       const T* matrices) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    constexpr std::int64_t line = line_size<T>;
    // With copies, the compiler knows that the stores leave the arguments alone.
    const RadialRange<T> range = given_range;
    const RadialGradients<T> gradients = given_gradients;
    const PathSlice<T> slice = paths[0].slice;
    const std::int64_t first_line = paths[0].first_line;
    const std::int64_t rows = known_rows > 0 ? known_rows : slice.components;
    const std::int64_t end = range.offsets[node + 1];
    for (std::int64_t e = range.offsets[node]; e < end; ++e) {
        const RadialEdge<T> edge = range.edges[e];
        P y[piece];
        unrolled<piece>(
            [&](auto j) { y[j] = P::all(range.attributes[e][slice.attribute_start + j]); });
        // totals[0] is dr, and totals[1 + j] is dy[j].
        P totals[gradient_size(piece)];
        unrolled<gradient_size(piece)>([&](auto at) { totals[at] = P::all(0); });
        const T* const features = range.features[edge.source] + slice.feature_start;
        T* const grad_row =
            grad_features ? gradients.features[edge.gradient_row] + slice.feature_start : nullptr;
        const T* spline = edge.line(first_line);
        const T* matrix = matrices;
        std::int64_t channel = 0;
        for (std::int64_t left = paths.size * slice.vectors; left > 0; --left) {
            P w;
            P slope;
            unrolled<radial_order>([&](auto m) {
                P row = load_once<true>(spline, m * line);
                w = m == 0 ? row * P::all(edge.basis[m]) : row.fma(P::all(edge.basis[m]), w);
                slope =
                    m == 0 ? row * P::all(edge.slopes[m]) : row.fma(P::all(edge.slopes[m]), slope);
            });
            P dw = P::all(0);
            const auto component = [&](auto m, bool is_first) {
                const std::int64_t column = channel + (m * slice.channels);
                P feature = load_once<(piece > 1)>(features, column);
                P weighted = feature * w;
                P t;
                unrolled<(diagonal ? 1 : piece)>([&](auto at) {
                    const int j = diagonal ? static_cast<int>(m) : at;
                    P b = load_once<(piece > 1)>(matrix, ((m * piece) + j) * lanes);
                    t = at == 0 ? b * y[j] : b.fma(y[j], t);
                    if constexpr (piece > 1) {
                        totals[1 + j] = weighted.fma(b, totals[1 + j]);
                    }
                });
                dw = is_first ? feature * t : feature.fma(t, dw);
                if constexpr (grad_features) {
                    w.fma(t, P::load(grad_row, column)).store(grad_row, column);
                }
            };
            if constexpr (known_rows > 0) {
                unrolled<known_rows>([&](auto m) { component(m, m == 0); });
            } else {
                for (std::int64_t m = 0; m < rows; ++m) {
                    component(m, false);
                }
            }
            totals[0] = slope.fma(dw, totals[0]);
            matrix += rows * piece * lanes;
            channel += lanes;
            // The tables of the paths follow one another.
            spline += lanes == line || channel % line == 0 ? edge.stride + lanes - line : lanes;
            channel = channel == slice.channels ? 0 : channel;
        }
        add_lane_sums<gradient_size(piece)>(totals, gradients.edges[e]);
    }
}

template <class T>
KEYREDUCE_LOOP void differentiate(List<RadialPath<T>> paths, const RadialRange<T>& range,
                                  const RadialGradients<T>& gradients, T* matrices) {
    const PathSlice<T>& slice = paths[0].slice;
    decltype(&differentiate_node<0, 1, false, true, T>) loop = nullptr;
    with_piece(slice.piece, [&](auto piece) {
        loop = gradients.features.data == nullptr ? differentiate_node<1, piece, false, false, T>
                                                  : differentiate_node<0, piece, false, true, T>;
        if constexpr (!few_loops) {
            constexpr int size = piece;
            // Larger blocks have enough work per component to hide the cost of a loop.
            unrolled<3>([&](auto l) {
                if (gradients.features.data != nullptr && slice.components == (2 * l) + 1) {
                    loop = differentiate_node<(2 * l) + 1, size, false, true, T>;
                }
            });
            if constexpr (size > 1) {
                loop = paths[0].is_diagonal ? differentiate_node<size, size, true, true, T> : loop;
            }
        }
    });
    const std::int64_t matrix_size = slice.channels * slice.components * slice.piece;
    for (std::int64_t node = 0; node < range.nodes; ++node) {
        for (std::int64_t path = 0; path < paths.size; ++path) {
            fill_matrix(paths[path].slice, gradients.messages[node],
                        matrices + (path * matrix_size));
        }
        loop(paths, range, gradients, node, matrices);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA::radial
