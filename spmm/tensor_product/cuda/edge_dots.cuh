#pragma once

// The convolution's derivatives that belong to an edge.

#include <cstdint>

#include "reduce/cuda/row_groups.cuh"
#include "spmm/tensor_product/cuda/operands.cuh"

namespace keyreduce::detail::tensor_product {

/// The derivatives by the weights and by the attributes. A warp takes a batch of edges, and sums
/// over all their channels. It forms q from the coefficients directly, and reads each once for the
/// batch.
template <class T, bool is_spline> struct EdgeDots {
    static constexpr int batch = edge_batch<T>;
    using P = cuda::Pack<T, 1>;
    using PerEdge = cuda::Pack<T, batch>;

    ConvolutionJob job;
    cuda::RowGroups destinations;
    cuda::WarpCount layout;

    __device__ void run(std::int64_t warp, int lane) const {
        const Coefficients& product = job.product;
        const Edges edges = edges_of(warp, lane);
        if (edges.stored_id >= 0 && job.results[edge] != nullptr) {
            KEYREDUCE_UNROLL(1)
            for (int j = 0; j < product.width[edge]; ++j) {
                attribute_results(edges)[j] = 0;
            }
        }
        const bool grad_weights = job.results[weight] != nullptr;
        PerEdge grad_basis[spline_order] = {};
        for (const Path* path = product.paths.data; path < product.paths.data + product.paths.size;
             ++path) {
            const auto channels = static_cast<int>(product.block(*path, source).channels);
            // Threads past the last channel repeat it, since the sums over the warp need all
            // threads.
            for (int u = lane; u - lane < channels; u += cuda::warp_threads) {
                PerEdge dw = PerEdge::all(0);
                for (int term = 0; term < job.term_count; ++term) {
                    differentiate(job.terms[term], *path, edges, lesser(u, channels - 1),
                                  u < channels, dw);
                }
                const Column column = static_cast<Column>(path->weight_start) + u;
                if (grad_weights && u < channels && is_spline) {
                    add_to_basis(grad_basis, dw, edges, column);
                } else if (grad_weights && u < channels) {
                    store_weights(dw, edges, column);
                }
            }
        }
        if (is_spline && grad_weights) {
            unrolled<spline_order>([&](int m) {
                if (const T total = warp_sums(grad_basis[m], lane); edges.stored_id >= 0) {
                    static_cast<T*>(job.results[weight])[(edges.stored_id * spline_order) + m] =
                        total;
                }
            });
        }
    }

private:
    /// The sums of edge e of the batch are stored by thread `e * threads_per_edge`.
    static constexpr int threads_per_edge = cuda::warp_threads / batch;

    struct Edges {
        cuda::Positions<batch> ids;
        cuda::Positions<batch> sources;
        cuda::Positions<batch> destinations;
        /// The edge whose sums this thread stores, or -1.
        std::int64_t stored_id;
        int lane;
    };

    __device__ Edges edges_of(std::int64_t warp, int lane) const {
        const Neighbours& all = job.by_destination;
        const auto entries = cuda::positions_from<batch>(warp * batch, 1, all.mapping.rows);
        Edges edges{ids_at(all.edges, entries), ids_at(all.nodes, entries),
                    cuda::batch_of<batch>([&](int e) { return destinations.of(entries[e]); }), -1,
                    lane};
        unrolled<batch>([&](int e) {
            if (lane == e * threads_per_edge && (warp * batch) + e < all.mapping.rows) {
                edges.stored_id = edges.ids[e];
            }
        });
        return edges;
    }

    /// Sums each edge's values over the warp, and gives thread `lane` the sum of the edge
    /// `lane / threads_per_edge`. The first steps also halve the edges that a thread holds.
    __device__ static T warp_sums(PerEdge values, int lane) {
        KEYREDUCE_UNROLL(5)
        for (int distance = cuda::warp_threads / 2; distance > 0; distance /= 2) {
            const int half = distance / threads_per_edge;
            const bool is_upper = (lane & distance) != 0;
            KEYREDUCE_UNROLL(batch)
            for (int e = 0; e < greater(half, 1); ++e) {
                const T lower = values.lane[e];
                const T upper = values.lane[e + half];
                values.lane[e] =
                    (is_upper ? upper : lower) +
                    __shfl_xor_sync(cuda::whole_warp, is_upper ? lower : upper, distance);
            }
        }
        return values.lane[0];
    }

    __device__ T* attribute_results(const Edges& edges) const {
        return static_cast<T*>(job.results[edge]) + (edges.stored_id * job.product.width[edge]);
    }

    /// A repeated edge stores the same number again.
    __device__ void store_weights(const PerEdge& dw, const Edges& edges, Column column) const {
        const spmm::Outputs<T> results{job.results[weight], job.product.width[weight],
                                       job.weight_result_type};
        results.with_row(0, column, [&](auto* start) {
            unrolled<batch>(
                [&](int e) { P::all(dw.lane[e]).store(start, edges.ids[e] * results.stride); });
        });
    }

    __device__ void add_to_basis(PerEdge (&grad_basis)[spline_order], const PerEdge& dw,
                                 const Edges& edges, Column column) const {
        const auto rows = ids_at(job.weights.rows, edges.ids);
        unrolled<spline_order>([&](int m) {
            const PerEdge coefficients = PerEdge::from(
                [&](int e) { return row_of<T>(job.weights.spline, rows[e] + m)[column]; });
            grad_basis[m] = grad_basis[m] + (dw * coefficients);
        });
    }

    /// Adds one term's share of channel `u` to dy and to `dw`. Unless the thread is `active`, it
    /// adds nothing to dy.
    __device__ void differentiate(const Term& term, const Path& path, const Edges& edges, int u,
                                  bool active, PerEdge& dw) const {
        const bool grad_attributes = term.differentiated[edge];
        if (!grad_attributes && !term.differentiated[weight]) {
            return;
        }
        const Coefficients& product = job.product;
        const auto rows_of = [&](Slot slot, const cuda::Positions<batch>& rows) {
            return cuda::batch_of<batch>(
                [&](int e) { return row_of<T>(term.operands[slot], rows[e]); });
        };
        const auto at = [](const cuda::Batch<const T*, batch>& rows, Column column) {
            return PerEdge::from([&](int e) { return rows[e][column]; });
        };
        const auto x = rows_of(source, edges.sources);
        const auto z = rows_of(destination, edges.destinations);
        const ChannelColumns x_columns(product, product.block(path, source), u);
        const ChannelColumns z_columns(product, product.block(path, destination), u);
        const auto attribute_start = static_cast<Column>(product.block(path, edge).start);
        PerEdge w = PerEdge::all(0);
        if (grad_attributes) {
            w = weights_at<T, is_spline>(job.weights, term.operands[weight], edges.ids,
                                         static_cast<Column>(path.weight_start) + u);
        }
        const Coefficient* const end = product.coefficients.data + path.end;
        for (const Coefficient* one = product.coefficients.data + path.first; one < end;) {
            const auto j = static_cast<int>(one->component[edge]);
            // This load comes early, so that the sum need not wait for it.
            const bool stores = grad_attributes && edges.stored_id >= 0;
            const T dy = stores ? attribute_results(edges)[attribute_start + j] : 0;
            PerEdge q = PerEdge::all(0);
            KEYREDUCE_UNROLL(1)
            for (; one < end && static_cast<int>(one->component[edge]) == j; ++one) {
                q = (at(x, x_columns[one->component[source]]) *
                     at(z, z_columns[one->component[destination]]))
                        .fma(PerEdge::all(one->value.as<T>()), q);
            }
            if (term.differentiated[weight]) {
                dw = dw + (q * at(rows_of(edge, edges.ids), attribute_start + j));
            }
            if (grad_attributes) {
                if (const T total = warp_sums(active ? w * q : PerEdge::all(0), edges.lane);
                    stores) {
                    attribute_results(edges)[attribute_start + j] = dy + total;
                }
            }
        }
    }
};

} // namespace keyreduce::detail::tensor_product
