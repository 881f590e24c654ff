#pragma once

// The convolution's derivatives that belong to an edge.

#include <cstdint>

#include "reduce/cuda/row_groups.cuh"
#include "spmm/tensor_product/cuda/operands.cuh"

namespace keyreduce::detail::tensor_product {

/// The derivatives by the weights and by the attributes. A warp takes a batch of edges, and sums
/// over all their channels. It forms q from the coefficients directly, and reads each once for the
/// batch.
///
/// The coefficients choose components at run time, which registers do not allow. So each thread
/// holds three blocks in shared memory: its channel of a path's two ends, which it thus loads only
/// once, and its share of dy, which the warp thus sums only once for all paths and channels.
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
        KEYREDUCE_UNROLL(1)
        for (int block = 0; block < static_cast<int>(product.blocks[edge].size); ++block) {
            unrolled<most_held>([&](int j) { hold(edge, j, PerEdge::all(0)); });
            KEYREDUCE_UNROLL(1)
            for (const Path* path = product.paths.data;
                 path < product.paths.data + product.paths.size; ++path) {
                if (path->block[edge] == block) {
                    add_path(*path, edges, grad_basis);
                }
            }
            const auto start = static_cast<Column>(product.blocks[edge][block].start);
            const auto count = static_cast<int>(product.blocks[edge][block].components);
            KEYREDUCE_UNROLL(1)
            for (int j = 0; job.results[edge] != nullptr && j < lesser(count, most_held); ++j) {
                add_to_attribute(start + j, held(edge, j), edges);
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

    /// The components of a block that are held, which are all up to l = 3. Any further ones are
    /// loaded, or summed over the warp, each time that they occur.
    static constexpr int most_held = 7;
    using Held = cuda::Aligned<T, batch>;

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

    __device__ void add_to_attribute(Column column, const PerEdge& shares,
                                     const Edges& edges) const {
        if (const T total = warp_sums(shares, edges.lane); edges.stored_id >= 0) {
            attribute_results(edges)[column] += total;
        }
    }

    __device__ static Held& place_of(Slot slot, int component) {
        // NOLINTNEXTLINE(misc-const-correctness): callers write through the result
        __shared__ Held places[block_slot_count][most_held][cuda::block_threads];
        return places[slot][component][threadIdx.x];
    }

    __device__ static PerEdge held(Slot slot, int component) {
        return PerEdge::load(place_of(slot, component).lane, 0);
    }

    __device__ static void hold(Slot slot, int component, const PerEdge& values) {
        Held stored;
        unrolled<batch>([&](int e) { stored.lane[e] = values.lane[e]; });
        place_of(slot, component) = stored;
    }

    __device__ static PerEdge loaded(const Input& matrix, const cuda::Positions<batch>& rows,
                                     Column column) {
        return PerEdge::from([&](int e) { return row_of<T>(matrix, rows[e])[column]; });
    }

    /// Holds the first `components` that `load` gives. All their loads are in flight together.
    template <class Load> __device__ static void hold_block(Slot slot, int components, Load load) {
        PerEdge values[most_held] = {};
        unrolled<most_held>([&](int m) {
            if (m < components) {
                values[m] = load(m);
            }
        });
        unrolled<most_held>([&](int m) {
            if (m < components) {
                hold(slot, m, values[m]);
            }
        });
    }

    __device__ void add_path(const Path& path, const Edges& edges,
                             PerEdge (&grad_basis)[spline_order]) const {
        const auto channels = static_cast<int>(job.product.block(path, source).channels);
        // Threads past the last channel repeat it, since the sums over the warp need all threads.
        KEYREDUCE_UNROLL(1)
        for (int u = edges.lane; u - edges.lane < channels; u += cuda::warp_threads) {
            PerEdge dw = PerEdge::all(0);
            KEYREDUCE_UNROLL(1)
            for (int term = 0; term < job.term_count; ++term) {
                differentiate(job.terms[term], path, edges, lesser(u, channels - 1), u < channels,
                              dw);
            }
            const Column column = static_cast<Column>(path.weight_start) + u;
            const bool stores = job.results[weight] != nullptr && u < channels;
            if (stores && is_spline) {
                add_to_basis(grad_basis, dw, edges, column);
            } else if (stores) {
                store_weights(dw, edges, column);
            }
        }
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
        const FeatureBlock& x_block = product.block(path, source);
        const FeatureBlock& z_block = product.block(path, destination);
        const ChannelColumns x_columns(product, x_block, u);
        const ChannelColumns z_columns(product, z_block, u);
        const auto load_x = [&](int m) {
            return loaded(term.operands[source], edges.sources, x_columns[m]);
        };
        const auto load_z = [&](int k) {
            return loaded(term.operands[destination], edges.destinations, z_columns[k]);
        };
        hold_block(source, static_cast<int>(x_block.components), load_x);
        // The edges are sorted by destination, so most batches have only one.
        if (edges.destinations[0] == edges.destinations[batch - 1]) {
            const T* const z = row_of<T>(term.operands[destination], edges.destinations[0]);
            hold_block(destination, static_cast<int>(z_block.components),
                       [&](int k) { return PerEdge::all(z[z_columns[k]]); });
        } else {
            hold_block(destination, static_cast<int>(z_block.components), load_z);
        }
        const auto attribute_start = static_cast<Column>(product.block(path, edge).start);
        PerEdge w = PerEdge::all(0);
        if (grad_attributes) {
            w = weights_at<T, is_spline>(job.weights, term.operands[weight], edges.ids,
                                         static_cast<Column>(path.weight_start) + u);
        }
        const Coefficient* const end = product.coefficients.data + path.end;
        for (const Coefficient* one = product.coefficients.data + path.first; one < end;) {
            const auto j = static_cast<int>(one->component[edge]);
            // This load comes early, so that dw need not wait for it.
            const PerEdge y = term.differentiated[weight]
                                  ? loaded(term.operands[edge], edges.ids, attribute_start + j)
                                  : PerEdge::all(0);
            PerEdge q = PerEdge::all(0);
            KEYREDUCE_UNROLL(1)
            for (; one < end && static_cast<int>(one->component[edge]) == j; ++one) {
                const auto m = static_cast<int>(one->component[source]);
                const auto k = static_cast<int>(one->component[destination]);
                const PerEdge x = m < most_held ? held(source, m) : load_x(m);
                const PerEdge z = k < most_held ? held(destination, k) : load_z(k);
                q = (x * z).fma(PerEdge::all(one->value.as<T>()), q);
            }
            if (term.differentiated[weight]) {
                dw = dw + (q * y);
            }
            const PerEdge share = active ? w * q : PerEdge::all(0);
            if (grad_attributes && j < most_held) {
                hold(edge, j, held(edge, j) + share);
            } else if (grad_attributes) {
                add_to_attribute(attribute_start + j, share, edges);
            }
        }
    }
};

} // namespace keyreduce::detail::tensor_product
