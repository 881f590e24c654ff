#pragma once

// The kernels of the convolution. The threads of a warp are neighbouring channels. Each element of
// a result belongs to one thread, so no atomics are needed.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cuda/engine.cuh"
#include "reduce/cuda/pack.cuh"
#include "spmm/operands.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::tensor_product {

struct WarpCount {
    std::int64_t warps;
};

/// Reads an id unchecked, behind the assertions that the job enqueues first.
KEYREDUCE_INLINE std::int64_t unchecked_id(const spmm::RowIds& ids, std::int64_t entry) {
    return spmm::row_at<cuda::Engine::Guard>(ids, entry, 0);
}

template <class T> KEYREDUCE_INLINE const T* row_of(const Input& matrix, std::int64_t row) {
    return static_cast<const T*>(matrix.data) + (row * matrix.stride);
}

/// Returns one weight of the edge `id`.
template <class T>
KEYREDUCE_INLINE cuda::Pack<T, 1> weight_at(const WeightSource& weights, const Input& operand,
                                            std::int64_t id, std::int64_t column) {
    using P = cuda::Pack<T, 1>;
    const std::int64_t row =
        weights.kind == WeightSource::Kind::per_edge ? id : unchecked_id(weights.rows, id);
    if (weights.kind == WeightSource::Kind::spline) {
        return spline_value<P>(row_of<T>(operand, id), [&](int m) {
            return P::load(row_of<T>(weights.spline, row + m), column);
        });
    }
    return load_pack<P>(spmm::Inputs<T>{operand.data, operand.stride, weights.type}, row, 0,
                        column);
}

/// The derivative by the features of one end. A warp takes one block of one node.
template <class T> struct NodeSums {
    using P = cuda::Pack<T, 1>;

    ConvolutionJob job;
    /// The job's edges, grouped by the end `own`.
    Neighbours neighbours;
    Slot own;
    WarpCount layout;

    __device__ void run(std::int64_t warp, int lane) const {
        const Table& table = job.table;
        const std::int64_t node = warp / table.blocks[own].size;
        const std::int64_t index = warp % table.blocks[own].size;
        const FeatureBlock block = table.blocks[own][index];
        T* const out = static_cast<T*>(job.results[own]) + (node * table.width[own]);
        for (std::int64_t u = lane; u < block.channels; u += cuda::warp_threads) {
            for (std::int64_t k = 0; k < block.components; ++k) {
                out[table.column(block, u, k)] = 0;
            }
            for (std::int64_t at = 0; at < job.term_count * table.paths.size; ++at) {
                const Term& term = job.terms[at / table.paths.size];
                const Path& path = table.paths[at % table.paths.size];
                if (term.differentiated[own] && path.block[own] == index) {
                    add_path(term, path, node, u, out);
                }
            }
        }
    }

private:
    /// The size of the part of S that a thread holds. Its rows share each load of a weight and of
    /// the attributes. A larger part spills registers on some generations of GPU.
    static constexpr int most_rows = 3;
    static constexpr std::int64_t most_piece = 3;

    __device__ void add_path(const Term& term, const Path& path, std::int64_t node, std::int64_t u,
                             T* out) const {
        const List<Coefficient>& all = job.table.coefficients;
        const std::int64_t components = job.table.block(path, opposite(own)).components;
        for (Range taken{path.first, path.first}; taken.end < path.end;) {
            taken.begin = taken.end;
            const std::int64_t first_j = all[taken.begin].component[edge];
            const int size =
                piece_size(lesser(all[path.end - 1].component[edge] + 1 - first_j, most_piece));
            while (taken.end < path.end && all[taken.end].component[edge] < first_j + size) {
                ++taken.end;
            }
            with_piece(size, [&](auto constant) {
                constexpr int piece = decltype(constant)::value;
                if constexpr (piece <= most_piece) {
                    std::int64_t m = 0;
                    KEYREDUCE_UNROLL(1)
                    for (; m + most_rows <= components; m += most_rows) {
                        add_rows<most_rows, piece>(term, path, taken, m, node, u, out);
                    }
                    KEYREDUCE_UNROLL(1)
                    for (; m < components; ++m) {
                        add_rows<1, piece>(term, path, taken, m, node, u, out);
                    }
                }
            });
        }
    }

    /// Computes `rows` rows of S, from component `first_m` on, and applies the coefficients
    /// `taken`.
    template <int rows, int piece>
    __device__ void add_rows(const Term& term, const Path& path, Range taken, std::int64_t first_m,
                             std::int64_t node, std::int64_t u, T* out) const {
        const Table& table = job.table;
        const Slot other = opposite(own);
        const std::int64_t first_j = table.coefficients[taken.begin].component[edge];
        const FeatureBlock block = table.block(path, other);
        const std::int64_t attribute_start = table.block(path, edge).start + first_j;
        const Range entries{neighbours.mapping.offsets[node], neighbours.mapping.offsets[node + 1]};
        double carries[rows][piece] = {};
        KEYREDUCE_UNROLL(1)
        for (std::int64_t first = entries.begin; first < entries.end; first += max_block_rows) {
            P sums[rows][piece] = {};
            KEYREDUCE_UNROLL(1)
            for (auto entry = first; entry < lesser(first + max_block_rows, entries.end); ++entry) {
                const std::int64_t id = unchecked_id(neighbours.edges, entry);
                const T* const features =
                    row_of<T>(term.operands[other], unchecked_id(neighbours.nodes, entry));
                P w = weight_at<T>(job.weights, term.operands[weight], id, path.weight_start + u);
                P weighted[rows];
                unrolled<rows>([&](auto constant) {
                    constexpr int m = decltype(constant)::value;
                    weighted[m] = w * P::load(features, table.column(block, u, first_m + m));
                });
                add_outer_product(sums, weighted,
                                  row_of<T>(term.operands[edge], id) + attribute_start);
            }
            unrolled<rows * piece>([&](auto constant) {
                constexpr int i = decltype(constant)::value;
                carries[i / piece][i % piece] += sums[i / piece][i % piece].lane[0];
            });
        }
        KEYREDUCE_UNROLL(1)
        for (std::int64_t at = taken.begin; at < taken.end; ++at) {
            const Coefficient& one = table.coefficients[at];
            const std::int64_t m = one.component[other] - first_m;
            if (m >= 0 && m < rows) {
                // An index that is known only at run time would move the array out of the
                // registers.
                const std::int64_t wanted = (m * piece) + one.component[edge] - first_j;
                double sum = 0;
                unrolled<rows * piece>([&](auto constant) {
                    constexpr int i = decltype(constant)::value;
                    sum = wanted == i ? carries[i / piece][i % piece] : sum;
                });
                out[table.column(table.block(path, own), u, one.component[own])] +=
                    static_cast<T>(sum) * one.value.as<T>();
            }
        }
    }
};

/// The derivatives by the weights and by the attributes. A warp takes one edge, so that it can sum
/// over all channels. It forms q from the coefficients directly, since it would use B only once.
template <class T> struct EdgeDots {
    using P = cuda::Pack<T, 1>;

    ConvolutionJob job;
    WarpCount layout;

    __device__ void run(std::int64_t entry, int lane) const {
        const Table& table = job.table;
        const Edge at{unchecked_id(job.by_destination.edges, entry),
                      unchecked_id(job.by_destination.nodes, entry),
                      job.by_destination.mapping.group_of_entry(entry), lane};
        for (std::int64_t j = 0; lane == 0 && job.results[edge] && j < table.width[edge]; ++j) {
            attribute_results(at)[j] = 0;
        }
        const bool is_spline = job.weights.kind == WeightSource::Kind::spline;
        T by_basis[spline_order] = {};
        for (std::int64_t index = 0; index < table.paths.size; ++index) {
            const Path& path = table.paths[index];
            const std::int64_t channels = table.block(path, source).channels;
            // Threads past the last channel go on, since the sums over the warp need all of them.
            for (std::int64_t u = lane; u - lane < channels; u += cuda::warp_threads) {
                T dw = 0;
                for (int term = 0; term < job.term_count; ++term) {
                    dw += differentiate(job.terms[term], path, at, u, u < channels);
                }
                if (job.results[weight] == nullptr || u >= channels) {
                    continue;
                }
                if (is_spline) {
                    const std::int64_t row = unchecked_id(job.weights.rows, at.id);
                    unrolled<spline_order>([&](auto constant) {
                        constexpr int m = decltype(constant)::value;
                        by_basis[m] +=
                            dw * row_of<T>(job.weights.spline, row + m)[path.weight_start + u];
                    });
                } else {
                    const spmm::Outputs<T> results{job.results[weight], table.width[weight],
                                                   job.weight_result_type};
                    store_pack(results, at.id, 0, path.weight_start + u, P::all(dw));
                }
            }
        }
        if (is_spline && job.results[weight] != nullptr) {
            unrolled<spline_order>([&](auto constant) {
                constexpr int m = decltype(constant)::value;
                if (const T total = warp_sum(by_basis[m]); lane == 0) {
                    static_cast<T*>(job.results[weight])[(at.id * spline_order) + m] = total;
                }
            });
        }
    }

private:
    struct Edge {
        std::int64_t id;
        std::int64_t source;
        std::int64_t destination;
        int lane;
    };

    /// Gives lane 0 the sum over the warp.
    __device__ static T warp_sum(T value) {
        for (int delta = cuda::warp_threads / 2; delta > 0; delta /= 2) {
            value += __shfl_down_sync(0xFFFFFFFFU, value, delta);
        }
        return value;
    }

    __device__ T* attribute_results(const Edge& at) const {
        return static_cast<T*>(job.results[edge]) + (at.id * job.table.width[edge]);
    }

    /// Adds one term's share of channel `u` to dy, and returns its share of dw.
    __device__ T differentiate(const Term& term, const Path& path, const Edge& at, std::int64_t u,
                               bool active) const {
        if (!term.differentiated[edge] && !term.differentiated[weight]) {
            return 0;
        }
        const Table& table = job.table;
        const T* const x = row_of<T>(term.operands[source], at.source);
        const T* const z = row_of<T>(term.operands[destination], at.destination);
        const T w =
            active && term.differentiated[edge]
                ? weight_at<T>(job.weights, term.operands[weight], at.id, path.weight_start + u)
                      .lane[0]
                : 0;
        T dw = 0;
        for (std::int64_t next = path.first; next < path.end;) {
            const std::int64_t j = table.coefficients[next].component[edge];
            P q = P::all(0);
            for (; next < path.end && table.coefficients[next].component[edge] == j; ++next) {
                const Coefficient& one = table.coefficients[next];
                const auto load = [&](const T* row, Slot slot) {
                    return P::load(row,
                                   table.column(table.block(path, slot), u, one.component[slot]));
                };
                if (active) {
                    q = (load(x, source) * load(z, destination)).fma(P::all(one.value.as<T>()), q);
                }
            }
            const std::int64_t column = table.block(path, edge).start + j;
            if (term.differentiated[weight]) {
                dw += q.lane[0] * row_of<T>(term.operands[edge], at.id)[column];
            }
            if (term.differentiated[edge]) {
                if (const T total = warp_sum(w * q.lane[0]); at.lane == 0) {
                    attribute_results(at)[column] += total;
                }
            }
        }
        return dw;
    }
};

} // namespace keyreduce::detail::tensor_product
