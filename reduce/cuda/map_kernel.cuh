#pragma once

// The kernels that give a result for each input row, as work for `run_warps`.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/pack.cuh"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cuda {

__device__ inline std::int64_t group_of_row(const Mapping& mapping, std::int64_t row) {
    return mapping.inverse != nullptr ? mapping.inverse[row] : mapping.group_of_entry(row);
}

/// Stores one output row for each input row. Each thread moves `lanes` columns per access.
template <int lanes, class Loader, class Matrix> struct Map {
    using Values = Pack<typename Loader::Value, lanes>;

    Mapping mapping;
    Shape shape;
    MapLayout layout;
    Loader loader;
    Matrix out;

    __device__ void run(std::int64_t warp, int lane) const {
        const std::int64_t across = layout.row.across;
        const std::int64_t item = warp / layout.row.tiles;
        const std::int64_t row =
            (item * (warp_threads / layout.row.across)) + (lane / layout.row.across);
        if (row >= mapping.rows) {
            return;
        }
        const auto cursor = loader.at(row, group_of_row(mapping, row));
        const std::int64_t tile = warp - (item * layout.row.tiles);
        const std::int64_t first =
            (tile * across * MapLayout::packs_per_thread) + (lane % layout.row.across);

        // All loads of a batch come before its stores, because a load cannot start early if it
        // follows a store.
        constexpr int batch = Loader::branches ? 1 : MapLayout::packs_per_thread;
        KEYREDUCE_UNROLL(1)
        for (int done = 0; done < MapLayout::packs_per_thread; done += batch) {
            Values loaded[batch] = {};
            KEYREDUCE_UNROLL(batch)
            for (int i = 0; i < batch; ++i) {
                if (const auto pack = first + ((done + i) * across); pack < layout.row.packs) {
                    const Spot spot(shape, pack * lanes);
                    loaded[i] = loader.template load<Values>(cursor, spot.head, spot.column);
                }
            }
            KEYREDUCE_UNROLL(batch)
            for (int i = 0; i < batch; ++i) {
                if (const auto pack = first + ((done + i) * across); pack < layout.row.packs) {
                    store_pack(out, row, 0, pack * lanes, loaded[i]);
                }
            }
        }
    }
};

/// Sums over the columns, which gives one number for each input row and head.
template <int lanes, class Loader, class Sink> struct RowSums {
    using Value = typename Loader::Value;
    using Values = Pack<Value, lanes>;

    Mapping mapping;
    Shape shape;
    RowSumLayout layout;
    Loader loader;
    Sink sink;

    /// All threads of the warp must call this together, since they exchange sums by shuffles.
    __device__ void run(std::int64_t warp, int lane) const {
        const std::int64_t item = (warp * (warp_threads / layout.across)) + (lane / layout.across);
        const std::int64_t row = item / shape.heads;
        const std::int64_t head = item - (row * shape.heads);
        Value total = item < layout.items ? share(row, head, lane % layout.across) : 0;
        for (int step = layout.across / 2; step > 0; step /= 2) {
            total += __shfl_down_sync(~0U, total, step);
        }
        if (item < layout.items && lane % layout.across == 0) {
            sink.store(row, head, Pack<Value, 1>::all(total));
        }
    }

private:
    __device__ Value share(std::int64_t row, std::int64_t head, std::int64_t thread) const {
        const auto cursor = loader.at(row, group_of_row(mapping, row));
        const std::int64_t step = std::int64_t{layout.across} * lanes;
        double total = 0;
        for (std::int64_t column = thread * lanes; column < shape.width;) {
            const std::int64_t stop = lesser(shape.width, column + (max_block_rows * step));
            Values sums = Values::all(0);
            for (; column < stop; column += step) {
                sums = sums + loader.template load<Values>(cursor, head, column);
            }
            Value sum = 0;
            KEYREDUCE_UNROLL(lanes)
            for (const Value value : sums.lane) {
                sum += value;
            }
            total += sum;
        }
        return static_cast<Value>(total);
    }
};

} // namespace keyreduce::detail::cuda
