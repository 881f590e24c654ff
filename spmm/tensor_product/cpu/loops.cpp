// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/tensor_product/cpu/loops.hpp"

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "reduce/cpu/isa.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/pack.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"
#include "spmm/tensor_product/cpu/contraction_loop.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

using namespace tensor_product;

void fetch(const Lookahead& lookahead, std::int64_t edge) {
    for (std::int64_t line = 0; line < lookahead.lines; ++line) {
        prefetch_line(static_cast<const std::byte*>(lookahead.rows[edge]) + lookahead.offset +
                      (line * 64));
    }
}

/// Computes `rows` rows of S, from row `first` on, in registers. A row is a pair of a component m
/// and a vector of channels, so even a path with few channels keeps the registers full.
template <int rows, int piece, class T>
KEYREDUCE_LOOP void sum_rows(const PathSlice<T>& slice, const EdgeBatch<T>& batch,
                             std::int64_t first, Lookahead lookahead) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    P sums[rows][piece];
    std::int64_t weight_columns[rows];
    T* targets[rows];
    std::int64_t component = first / slice.vectors;
    std::int64_t vector = first % slice.vectors;
    unrolled<rows>([&](auto m) {
        unrolled<piece>([&](auto j) { sums[m][j] = P::all(0); });
        weight_columns[m] = batch.weights.column + (vector * lanes);
        targets[m] = batch.matrix + (((vector * slice.components) + component) * piece * lanes);
        const bool wraps = vector + 1 == slice.vectors;
        component += wraps ? 1 : 0;
        vector = wraps ? 0 : vector + 1;
    });
    const std::int64_t feature_column = slice.feature_start + (first * lanes);
    for (std::int64_t e = 0; e < batch.edges; ++e) {
        const T* const features = batch.features[e] + feature_column;
        const T* const weights = batch.weights.rows[e];
        P weighted[rows];
        unrolled<rows>([&](auto m) {
            weighted[m] = P::load(features, m * lanes) * P::load(weights, weight_columns[m]);
        });
        add_outer_product(sums, weighted, batch.attributes[e] + slice.attribute_start);
        fetch(lookahead, e);
    }
    unrolled<rows>(
        [&](auto m) { unrolled<piece>([&](auto j) { sums[m][j].store(targets[m], j * lanes); }); });
}

template <int piece, class T>
void sum_matrix(const PathSlice<T>& slice, const EdgeBatch<T>& batch) {
    // A row takes `piece` sums and one product, and two more registers hold what is being loaded.
    constexpr int most_rows = few_loops ? 1 : lesser(4, (register_count - 2) / (piece + 1));
    const std::int64_t total = slice.components * slice.vectors;
    std::int64_t passes = ceil_div<std::int64_t>(total, most_rows);
    Lookahead rest = batch.lookahead;
    for (std::int64_t first = 0; first < total; --passes) {
        // Each pass takes an equal share of the rows, and of the memory to fetch.
        const std::int64_t rows = ceil_div(total - first, passes);
        const Lookahead share{rest.rows, rest.offset, ceil_div(rest.lines, passes)};
        unrolled<most_rows>([&](auto fewer) {
            if (rows == fewer + 1) {
                sum_rows<fewer + 1, piece>(slice, batch, first, share);
            }
        });
        rest = {rest.rows, rest.offset + (share.lines * 64), rest.lines - share.lines};
        first += rows;
    }
}

template <class T>
KEYREDUCE_LOOP void sum(const PathSlice<T>& slice, const EdgeBatch<T>& batch, T* own) {
    with_piece(slice.piece, [&](auto piece) { sum_matrix<piece>(slice, batch); });
    add_from_matrix(slice, slice.vectors, batch.matrix, own);
}

/// Computes q for each edge from the matrix B, and from q the derivatives that are asked for. The
/// arguments are copies, so that the compiler knows that the stores leave them alone.
template <int piece, bool grad_weights, bool grad_attributes, class T>
KEYREDUCE_LOOP void dot_edges(const PathSlice<T> slice, const EdgeBatch<T> batch,
                              const DotResults<T> results) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    const std::int64_t width = slice.vectors * lanes;
    for (std::int64_t e = 0; e < batch.edges; ++e) {
        fetch(batch.lookahead, e);
        fetch(results.lookahead, e);
        P dy[piece]; // NOLINT(misc-const-correctness): only some instantiations write it
        T* const dy_sums =
            grad_attributes ? results.attributes + (e * results.attribute_stride) : nullptr;
        if constexpr (grad_attributes) {
            unrolled<piece>([&](auto j) { dy[j] = P::load(dy_sums, j * lanes); });
        }
        const T* const row = batch.features[e] + slice.feature_start;
        const T* const w = grad_attributes ? batch.weights.rows[e] + batch.weights.column : nullptr;
        const T* const y = grad_weights ? batch.attributes[e] + slice.attribute_start : nullptr;
        T* const dw = grad_weights ? results.weights.rows[e] + results.weights.column : nullptr;
        for (std::int64_t column = 0; column < width; column += lanes) {
            const T* features = row + column;
            const T* matrix = batch.matrix + (column * slice.components * piece);
            P q[piece];
            P first = P::load(features);
            unrolled<piece>([&](auto j) { q[j] = first * P::load(matrix, j * lanes); });
            for (std::int64_t m = 1; m < slice.components; ++m) {
                features += width;
                matrix += lanes * piece;
                P feature = P::load(features);
                unrolled<piece>(
                    [&](auto j) { q[j] = feature.fma(P::load(matrix, j * lanes), q[j]); });
            }
            const auto count = static_cast<int>(slice.channels - column);
            const auto load = [&](const T* from) {
                return count >= lanes ? P::load(from, column) : P::load_first(from + column, count);
            };
            if constexpr (grad_attributes) {
                P weight = load(w);
                unrolled<piece>([&](auto j) { dy[j] = weight.fma(q[j], dy[j]); });
            }
            if constexpr (grad_weights) {
                P total = results.accumulate ? load(dw) : P::all(0);
                unrolled<piece>([&](auto j) { total = q[j].fma(P::all(y[j]), total); });
                count >= lanes ? total.store(dw, column) : total.store_first(dw + column, count);
            }
        }
        if constexpr (grad_attributes) {
            unrolled<piece>([&](auto j) { dy[j].store(dy_sums, j * lanes); });
        }
    }
}

template <class T>
KEYREDUCE_LOOP void dots(const PathSlice<T>& slice, const EdgeBatch<T>& batch, const T* own,
                         const DotResults<T>& results) {
    fill_matrix(slice, own, batch.matrix);
    with_piece(slice.piece, [&](auto piece) {
        if (results.attributes == nullptr) {
            dot_edges<piece, true, false>(slice, batch, results);
        } else if (results.weights.rows == nullptr) {
            dot_edges<piece, false, true>(slice, batch, results);
        } else {
            dot_edges<piece, true, true>(slice, batch, results);
        }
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
KEYREDUCE_LOOP void load_spline(const StoredWeights<const void>& given, const T* const* bases,
                                T* padded) {
    const StoredWeights<const void> stored = given;
    const std::int64_t width = ceil_div<std::int64_t>(stored.channels, lanes_of<T>) * lanes_of<T>;
    for (std::int64_t e = 0; e < stored.edges; ++e, padded += width) {
        const T* const first = static_cast<const T*>(stored.rows.rows[e]) + stored.rows.column;
        T basis[spline_order];
        unrolled<spline_order>([&](auto m) { basis[m] = bases[e][m]; });
        each_vector<T>(stored.channels, [&](std::int64_t column, auto load, auto) {
            const auto row = [&](int m) { return load(first + (m * stored.spline_stride)); };
            spline_value<Register<T>>(basis, row).store(padded, column);
        });
    }
}

template <class T>
KEYREDUCE_LOOP void spline_dots(const StoredWeights<const void>& given, const T* padded, T* sums) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    const StoredWeights<const void> stored = given;
    const std::int64_t width = ceil_div<std::int64_t>(stored.channels, lanes) * lanes;
    for (std::int64_t e = 0; e < stored.edges; ++e, padded += width, sums += spline_order * lanes) {
        const T* const first = static_cast<const T*>(stored.rows.rows[e]) + stored.rows.column;
        P totals[spline_order];
        unrolled<spline_order>([&](auto m) { totals[m] = P::load(sums, m * lanes); });
        each_vector<T>(stored.channels, [&](std::int64_t, auto load, auto) {
            P dw = load(padded);
            unrolled<spline_order>([&](auto m) {
                totals[m] = dw.fma(load(first + (m * stored.spline_stride)), totals[m]);
            });
        });
        unrolled<spline_order>([&](auto m) { totals[m].store(sums, m * lanes); });
    }
}

template <class T>
constexpr Loops<T> loops_of{lanes_of<T>,    sum<T>,          dots<T>,
                            sum_lanes<T>,   load_weights<T>, store_weights<T>,
                            load_spline<T>, spline_dots<T>,  contract_node<T>};

} // namespace

extern const tensor_product::LoopsByType tensor_product_loops;
constinit const tensor_product::LoopsByType tensor_product_loops{loops_of<float>, loops_of<double>};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
