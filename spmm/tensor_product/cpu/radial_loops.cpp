// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/tensor_product/cpu/radial_loops.hpp"

#include <cstdint>
#include <utility>

#include "reduce/cpu/memory.hpp"
#include "spmm/tensor_product/cpu/derivative_loop.hpp"
#include "spmm/tensor_product/cpu/sum_loop.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {
namespace radial {

using namespace convolution;

/// The cursor of sum_loop.hpp, for edges whose weights are a spline in lines of channels.
template <class T> struct SplineEdges {
    using Value = T;

    const RadialEdge<T>* edge;
    const RadialEdge<T>* end;
    Strided<const T> harmonics;
    Strided<const T> sources;
    /// The first channel lies in this line of the tables, and this far into it.
    std::int64_t first_line;
    std::int64_t offset;
    /// The edges take turns in fetching their first and their last row.
    std::int64_t fetched = 0;

    bool is_done() const { return edge == end; }
    void advance() {
        ++edge;
        harmonics.data += harmonics.stride;
    }
    const T* features() const { return sources[edge->source]; }
    const T* attributes() const { return harmonics.data; }

    template <int vectors> void weights(Register<T> (&w)[vectors]) {
        using P = Register<T>;
        constexpr int lanes = lanes_of<T>;
        constexpr std::int64_t line = line_size<T>;
        const Strided<const T> table{edge->line(first_line) + offset, edge->stride};
        unrolled<vectors>([&](auto v) {
            const T* const row = table[v * lanes / line] + (v * lanes % line);
            w[v] = spline_value<P, radial_order>(edge->basis,
                                                 [&](int m) { return P::load(row, m * line); });
        });
        // Many edges read each row, so it is enough that each fetches one for the next channels.
        constexpr int lines = ceil_div<int>(vectors * lanes, line);
        unrolled<lines>([&](auto at) { prefetch_line(table[lines + at] + fetched); });
        fetched ^= (radial_order - 1) * line;
    }
};

/// A few vectors of channels go through all nodes before the next, so that their columns of the
/// spline and of the features stay in the cache.
template <class T>
KEYREDUCE_LOOP void sum(const RadialPath<T>& path, const RadialRange<T>& range, Strided<T> messages,
                        T* matrix, T* weights) {
    const PathSlice<T>& slice = path.slice;
    for (std::int64_t vector = 0; vector < slice.vectors;) {
        const auto plan = plan_for<SplineEdges<T>>(slice, slice.vectors - vector);
        const std::int64_t channel = vector * lanes_of<T>;
        for (std::int64_t node = 0; node < range.nodes; ++node) {
            const std::int64_t first = range.offsets[node];
            const SplineEdges<T> edges{range.edges + first,
                                       range.edges + range.offsets[node + 1],
                                       {range.attributes[first], range.attributes.stride},
                                       range.features,
                                       path.first_line + (channel / line_size<T>),
                                       channel % line_size<T>};
            sum_edges(plan, slice, channel, edges, messages[node], matrix, weights);
        }
        vector += plan.vectors;
    }
}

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

/// Runs the edges of one node. The derivative by the distance is dr = Σ_u w′ · dw. It and dy stay
/// vectors over the channels u until all paths of the call are done.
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
    constexpr DerivativeShape shape{known_rows, piece, diagonal, grad_features, (piece > 1)};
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
            P dw = differentiate_vector<shape>(
                FeatureVectors<T>{features, grad_row, channel, slice.channels, rows}, matrix, w, y,
                totals + 1);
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
                loop = slice.is_diagonal ? differentiate_node<size, size, true, true, T> : loop;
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

} // namespace radial
} // namespace

extern const tensor_product::RadialLoopsByType radial_loops;
constinit const tensor_product::RadialLoopsByType radial_loops{
    {lanes_of<float>, radial::sum<float>, radial::differentiate<float>},
    {lanes_of<double>, radial::sum<double>, radial::differentiate<double>}};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
