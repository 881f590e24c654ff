// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/tensor_product/cpu/loops.hpp"

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/cpu/isa.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/pack.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"
#include "spmm/tensor_product/cpu/contraction_loop.hpp"
#include "spmm/tensor_product/cpu/derivative_loop.hpp"
#include "spmm/tensor_product/cpu/sum_loop.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

using namespace convolution;

void fetch(const Lookahead& lookahead, std::int64_t edge) {
    for (std::int64_t line = 0; line < lookahead.lines; ++line) {
        prefetch_line(static_cast<const std::byte*>(lookahead.rows[edge]) + lookahead.offset +
                      (line * 64));
    }
}

/// The cursor of sum_loop.hpp, for the edges of a batch.
template <class T> struct BatchEdges {
    using Value = T;

    EdgeBatch<T> batch;
    std::int64_t edge = 0;

    bool is_done() const { return edge == batch.edges; }
    void advance() { ++edge; }
    const T* features() const { return batch.features[edge]; }
    const T* attributes() const { return batch.attributes[edge]; }

    template <int vectors> void weights(Register<T> (&w)[vectors]) const {
        using P = Register<T>;
        const Strided<const T> rows{batch.weights.rows[edge] + batch.weights.column,
                                    batch.spline_stride};
        if (!batch.is_spline) {
            unrolled<vectors>([&](auto v) { w[v] = P::load(rows.data, v * lanes_of<T>); });
            fetch(batch.lookahead, edge);
            return;
        }
        unrolled<vectors>([&](auto v) {
            w[v] = spline_value<P>(batch.bases[edge],
                                   [&](int m) { return P::load(rows[m], v * lanes_of<T>); });
        });
    }
};

template <class T>
KEYREDUCE_LOOP void sum(const PathSlice<T>& slice, const EdgeBatch<T>& batch, T* own) {
    alignas(64) T weights[max_block_rows * lanes_of<T>];
    BatchEdges<T> edges{batch};
    Lookahead& share = edges.batch.lookahead;
    for (std::int64_t vector = 0, fetched = 0; vector < slice.vectors;) {
        const auto plan = plan_for<BatchEdges<T>>(slice, slice.vectors - vector);
        // Each pass fetches the same share of the next batch's weights that it reads of this one's.
        share.lines = (batch.lookahead.lines * (vector + plan.vectors) / slice.vectors) - fetched;
        sum_edges(plan, slice, vector * lanes_of<T>, edges, own, batch.matrix, weights);
        vector += plan.vectors;
        fetched += share.lines;
        share.offset += share.lines * 64;
        edges.batch.weights.column += plan.vectors * lanes_of<T>;
    }
}

/// Takes the derivatives of each edge that are asked for. The arguments are copies, so that the
/// compiler knows that the stores leave them alone.
template <int piece, bool is_spline, bool grad_weights, bool grad_attributes, class T>
KEYREDUCE_LOOP void dot_edges(const PathSlice<T> slice, const EdgeBatch<T> batch,
                              const DotResults<T> results) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    constexpr DerivativeShape shape{0, piece, false, false, grad_attributes};
    constexpr int attribute_sums = grad_attributes ? piece : 0;
    constexpr int basis_sums = is_spline && grad_weights ? spline_order : 0;
    const std::int64_t width = slice.vectors * lanes;
    for (std::int64_t e = 0; e < batch.edges; ++e) {
        if constexpr (!is_spline) {
            fetch(batch.lookahead, e);
            fetch(results.lookahead, e);
        }
        const auto dy_at = [&](int j) {
            return results.attributes + (e * results.attribute_stride) + (j * lanes);
        };
        const auto basis_at = [&](int m) {
            return results.bases + ((e * spline_order + m) * lanes);
        };
        P y[piece]{};
        P dy[piece]{};
        P grad_basis[spline_order]{};
        unrolled<(grad_weights ? piece : 0)>(
            [&](auto j) { y[j] = P::all(batch.attributes[e][slice.attribute_start + j]); });
        unrolled<attribute_sums>([&](auto j) { dy[j] = P::load(dy_at(j)); });
        unrolled<basis_sums>([&](auto m) { grad_basis[m] = P::load(basis_at(m)); });
        const T* const features = batch.features[e] + slice.feature_start;
        const Strided<const T> weights{
            is_spline || grad_attributes ? batch.weights.rows[e] + batch.weights.column : nullptr,
            batch.spline_stride};
        T* const dw_row =
            grad_weights && !is_spline ? results.weights.rows[e] + results.weights.column : nullptr;
        for (std::int64_t column = 0; column < width; column += lanes) {
            const auto count = static_cast<int>(slice.channels - column);
            const auto load = [&](const T* from) {
                return count >= lanes ? P::load(from, column) : P::load_first(from + column, count);
            };
            const auto spline_row = [&](int m) { return P::load(weights[m], column); };
            P w{};
            if constexpr (grad_attributes) {
                w = is_spline ? spline_value<P>(batch.bases[e], spline_row) : load(weights.data);
            }
            P dw = differentiate_vector<shape>(
                FeatureVectors<T>{features, nullptr, column, width, slice.components},
                batch.matrix + (column * slice.components * piece), w, y, dy);
            unrolled<basis_sums>(
                [&](auto m) { grad_basis[m] = dw.fma(spline_row(m), grad_basis[m]); });
            if constexpr (grad_weights && !is_spline) {
                dw = results.accumulate ? dw + load(dw_row) : dw;
                count >= lanes ? dw.store(dw_row, column) : dw.store_first(dw_row + column, count);
            }
        }
        unrolled<attribute_sums>([&](auto j) { dy[j].store(dy_at(j)); });
        unrolled<basis_sums>([&](auto m) { grad_basis[m].store(basis_at(m)); });
    }
}

template <class T>
KEYREDUCE_LOOP void dots(const PathSlice<T>& slice, const EdgeBatch<T>& batch, const T* own,
                         const DotResults<T>& results) {
    fill_matrix(slice, own, batch.matrix);
    const auto run = [&]<int piece, bool is_spline>() {
        if (results.attributes == nullptr) {
            dot_edges<piece, is_spline, true, false>(slice, batch, results);
        } else if (batch.attributes == nullptr) {
            dot_edges<piece, is_spline, false, true>(slice, batch, results);
        } else {
            dot_edges<piece, is_spline, true, true>(slice, batch, results);
        }
    };
    with_piece(slice.piece, [&](auto piece) {
        batch.is_spline ? run.template operator()<piece, true>()
                        : run.template operator()<piece, false>();
    });
}

template <class T> KEYREDUCE_LOOP void sum_lanes(T* vectors, std::int64_t count) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    for (std::int64_t first = 0; first < count; first += lanes) {
        P packs[lanes];
        unrolled<lanes>([&](auto i) { packs[i] = P::load(vectors, (first + i) * lanes); });
        P::reduce_add_each(packs).store(vectors, first);
    }
}

/// Calls `visit(column, load, store)` for each vector of `channels` columns. `load(row)` and
/// `store(pack, row)` access that vector of a row, and nothing past the last channel.
template <class T, class Visit> void each_vector(std::int64_t channels, Visit visit) {
    using P = Register<T>;
    std::int64_t column = 0;
    for (; column + lanes_of<T> <= channels; column += lanes_of<T>) {
        visit(
            column, [&](const auto* row) { return P::load(row, column); },
            [&](P pack, auto* row) { pack.store(row, column); });
    }
    if (const auto count = static_cast<int>(channels - column); count > 0) {
        visit(
            column, [&](const auto* row) { return P::load_first(row + column, count); },
            [&](P pack, auto* row) { pack.store_first(row + column, count); });
    }
}

/// Calls `visit(e, row, padded_row)` for each edge, with `row` in the type that it is stored in.
template <class T, class Void, class Padded, class Visit>
void each_stored_row(const StoredWeights<Void> stored, Padded* padded, Visit visit) {
    const std::int64_t width = ceil_div<std::int64_t>(stored.channels, lanes_of<T>) * lanes_of<T>;
    const auto visit_as = [&]<class Element>(Element) {
        using Stored = std::conditional_t<std::is_const_v<Void>, const Element, Element>;
        for (std::int64_t e = 0; e < stored.edges; ++e) {
            visit(e, static_cast<Stored*>(stored.rows.rows[e]) + stored.rows.column,
                  padded + (e * width));
        }
    };
    if constexpr (std::is_same_v<T, float>) {
        if (stored.type != Type::float32) {
            return stored.type == Type::float16 ? visit_as(Float16{}) : visit_as(BFloat16{});
        }
    }
    visit_as(T{});
}

template <class T>
KEYREDUCE_LOOP void load_weights(const StoredWeights<const void>& stored, T* padded) {
    const std::int64_t channels = stored.channels;
    each_stored_row<T>(stored, padded, [&](std::int64_t, const auto* row, T* to) {
        each_vector<T>(channels,
                       [&](std::int64_t column, auto load, auto) { load(row).store(to, column); });
    });
}

template <class T>
KEYREDUCE_LOOP void store_weights(const StoredWeights<void>& stored, const T* padded,
                                  bool accumulate) {
    const std::int64_t channels = stored.channels;
    each_stored_row<T>(stored, padded, [&](std::int64_t, auto* row, const T* from) {
        each_vector<T>(channels, [&](std::int64_t, auto load, auto store) {
            const Register<T> value = load(from);
            store(accumulate ? value + load(row) : value, row);
        });
    });
}

template <class T>
constexpr Loops<T> loops_of{lanes_of<T>,     sum<T>,           dots<T>,         sum_lanes<T>,
                            load_weights<T>, store_weights<T>, contract_node<T>};

} // namespace

extern const tensor_product::LoopsByType tensor_product_loops;
constinit const tensor_product::LoopsByType tensor_product_loops{loops_of<float>, loops_of<double>};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
