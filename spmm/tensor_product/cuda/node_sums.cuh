#pragma once

// The convolution's sums over the edges of a node. Each element of a result belongs to one thread,
// so no atomics are needed.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cuda/geometry.hpp"
#include "spmm/tensor_product/cuda/operands.cuh"

namespace keyreduce::detail::tensor_product {

/// One term's derivative by the features of the end `own`. A warp takes one block of one node.
///
/// The host picks what belongs to the term and to each end, so that none of it takes a register.
template <class T, bool is_spline> struct NodeSums {
    using P = cuda::Pack<T, 1>;

    Coefficients product;
    Slot own;
    Slot other;
    List<FeatureBlock> own_blocks;
    List<FeatureBlock> other_blocks;
    Input other_features;
    Input edge_attributes;
    Input weight_operand;
    WeightSource weights;
    /// The edges, grouped by the end `own`.
    Neighbours neighbours;
    Rows<T> result;
    /// Whether `result` already holds the sum of earlier terms.
    bool accumulates;
    cuda::WarpCount layout;

    NodeSums(const ConvolutionJob& job, const Term& term, Slot end, bool follows_a_term)
        : product(job.product), own(end), other(opposite(end)), own_blocks(product.blocks[own]),
          other_blocks(product.blocks[other]), other_features(term.operands[other]),
          edge_attributes(term.operands[edge]), weight_operand(term.operands[weight]),
          weights(job.weights), neighbours(job.neighbours(end)),
          result{static_cast<T*>(job.results[end]), product.width[end]},
          accumulates(follows_a_term), layout{neighbours.mapping.groups * own_blocks.size} {}

    __device__ void run(std::int64_t warp, int lane) const {
        const std::int64_t node = warp / own_blocks.size;
        const std::int64_t index = warp % own_blocks.size;
        const FeatureBlock& block = own_blocks[index];
        const Range entries{neighbours.mapping.offsets[node], neighbours.mapping.offsets[node + 1]};
        T* const out = result[node];
        KEYREDUCE_UNROLL(1)
        for (int u = lane; u < static_cast<int>(block.channels); u += cuda::warp_threads) {
            const Channel channel{u, entries, out, ChannelColumns(product, block, u)};
            KEYREDUCE_UNROLL(1)
            for (int k = 0; !accumulates && k < static_cast<int>(block.components); ++k) {
                out[channel.columns[k]] = 0;
            }
            KEYREDUCE_UNROLL(1)
            for (const Path* path = product.paths.data;
                 path < product.paths.data + product.paths.size; ++path) {
                if (path->block[own] == index) {
                    add_path(*path, channel);
                }
            }
        }
    }

private:
    /// A thread holds a tile of S of this size, or of one row if only one is left. Its rows share
    /// each load of a weight and of the attributes. A larger tile would spill registers.
    static constexpr int tile_rows = sizeof(T) == 4 ? 3 : 2;
    static constexpr int tile_columns = 3;
    /// The weight of a spline takes eight loads, so fewer edges keep as many in flight.
    static constexpr int batch = edge_batch<T> / (is_spline ? 2 : 1);

    /// One channel of the node: its edges, and its part of the result.
    struct Channel {
        int number;
        Range entries;
        T* out;
        ChannelColumns columns;
    };

    /// The components m and j that a tile covers, and the coefficients for those j.
    struct Tile {
        int first_m;
        int last_m;
        int first_j;
        int last_j;
        const Coefficient* coefficients;
        const Coefficient* end;
    };

    __device__ void add_path(const Path& path, const Channel& channel) const {
        const auto components = static_cast<int>(other_blocks[path.block[other]].components);
        const Coefficient* const end = product.coefficients.data + path.end;
        Tile tile{};
        tile.end = product.coefficients.data + path.first;
        while (tile.end < end) {
            tile.coefficients = tile.end;
            tile.first_j = static_cast<int>(tile.end->component[edge]);
            KEYREDUCE_UNROLL(1)
            for (; tile.end < end && tile.end->component[edge] < tile.first_j + tile_columns;
                 ++tile.end) {
                tile.last_j = static_cast<int>(tile.end->component[edge]);
            }
            KEYREDUCE_UNROLL(1)
            for (tile.first_m = 0; tile.first_m < components; tile.first_m += tile_rows) {
                tile.last_m = lesser(tile.first_m + tile_rows, components) - 1;
                if (tile.first_m < tile.last_m) {
                    sum_tile<tile_rows>(path, tile, channel);
                } else {
                    sum_tile<1>(path, tile, channel);
                }
                apply_coefficients(tile, channel);
            }
        }
    }

    /// Computes a tile of S in the carries. Rows and columns past the last repeat it.
    template <int rows>
    __device__ void sum_tile(const Path& path, const Tile& tile, const Channel& channel) const {
        const ChannelColumns columns(product, other_blocks[path.block[other]], channel.number);
        const auto attribute_start = static_cast<Column>(product.block(path, edge).start);
        const Column weight_column = static_cast<Column>(path.weight_start) + channel.number;
        unrolled<rows * tile_columns>([&](int i) { carry(i) = 0; });
        KEYREDUCE_UNROLL(1)
        for (auto first = channel.entries.begin; first < channel.entries.end;
             first += max_block_rows) {
            const auto count =
                static_cast<int>(lesser(channel.entries.end - first, max_block_rows));
            P sums[rows][tile_columns] = {};
            KEYREDUCE_UNROLL(1)
            for (int done = 0; done < count; done += batch) {
                const auto entries = cuda::batch_of<batch>(
                    [&](int e) { return first + lesser(done + e, count - 1); });
                const auto ids = ids_at(neighbours.edges, entries);
                const auto nodes = ids_at(neighbours.nodes, entries);
                const auto w =
                    weights_at<T, is_spline>(weights, weight_operand, ids, weight_column);
                T features[batch][rows];
                T attributes[batch][tile_columns];
                unrolled<batch>([&](int e) {
                    const T* const f = row_of<T>(other_features, nodes[e]);
                    const T* const y = row_of<T>(edge_attributes, ids[e]);
                    unrolled<rows>([&](int m) {
                        features[e][m] = f[columns[lesser(tile.first_m + m, tile.last_m)]];
                    });
                    unrolled<tile_columns>([&](int j) {
                        attributes[e][j] =
                            y[attribute_start + lesser(tile.first_j + j, tile.last_j)];
                    });
                });
                unrolled<batch>([&](int e) {
                    // Both factors of a repeated edge become 0, since either could be infinite.
                    const bool counts = e == 0 || done + e < count;
                    P weighted[rows];
                    unrolled<rows>([&](int m) {
                        weighted[m] = P::all(counts ? w.lane[e] * features[e][m] : 0);
                    });
                    unrolled<tile_columns>(
                        [&](int j) { attributes[e][j] = counts ? attributes[e][j] : 0; });
                    add_outer_product(sums, weighted, attributes[e]);
                });
            }
            unrolled<rows * tile_columns>(
                [&](int i) { carry(i) += sums[i / tile_columns][i % tile_columns].lane[0]; });
        }
    }

    /// Returns this thread's float64 sum for one element of its tile. It is seldom touched, so it
    /// lies in shared memory and leaves the registers to the loads.
    __device__ static double& carry(int element) {
        __shared__ double carries[tile_rows * tile_columns][cuda::block_threads];
        return carries[element][threadIdx.x];
    }

    __device__ void apply_coefficients(const Tile& tile, const Channel& channel) const {
        KEYREDUCE_UNROLL(1)
        for (const Coefficient* one = tile.coefficients; one < tile.end; ++one) {
            const auto m = static_cast<int>(one->component[other]);
            const auto j = static_cast<int>(one->component[edge]);
            if (m >= tile.first_m && m <= tile.last_m) {
                const double sum = carry(((m - tile.first_m) * tile_columns) + j - tile.first_j);
                channel.out[channel.columns[one->component[own]]] +=
                    static_cast<T>(sum) * one->value.as<T>();
            }
        }
    }
};

} // namespace keyreduce::detail::tensor_product
