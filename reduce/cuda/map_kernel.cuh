#pragma once

// The kernels that give a result for each input row, as work for `run_warps`.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/pack.cuh"
#include "reduce/cuda/row_groups.cuh"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cuda {

/// Stores one output row for each input row. Each thread moves `lanes` columns per access.
template <int lanes, class Loader, class Matrix> struct Map {
    using Values = Pack<typename Loader::Value, lanes>;

    std::int64_t rows;
    RowGroups groups;
    Shape shape;
    MapLayout layout;
    Loader loader;
    Matrix out;

    __device__ void run(std::int64_t warp, int lane) const {
        const Threads across = layout.row.across;
        const std::int64_t item = layout.row.row_of(warp);
        const std::int64_t row = (item * across.per_warp()) + across.team_of(lane);
        if (row >= rows) {
            return;
        }
        const std::int64_t group = groups.of(row);
        const std::int64_t tile = warp - (item * layout.row.tiles);
        const int tile_packs = across * MapLayout::packs_per_thread;
        const std::int64_t first = tile * tile_packs;
        const auto count =
            static_cast<int>(lesser<std::int64_t>(layout.row.packs - first, tile_packs));

        constexpr int batch = Loader::branches ? 1 : MapLayout::packs_per_thread;
        KEYREDUCE_UNROLL(1)
        for (int done = across.position_of(lane); done < count; done += batch * across) {
            const auto cursor = loader.at(per_turn<Loader>(row), per_turn<Loader>(group));
            const auto column = [&](int i) {
                return (first + lesser(done + (i * across), count - 1)) * lanes;
            };
            const auto loaded = batch_of<batch>([&](int i) {
                const Spot spot(shape_for<Loader>(shape), column(i));
                return loader.template load<Values>(cursor, spot.head, spot.column);
            });
            unrolled<batch>([&](int i) {
                if (i == 0 || done + (i * across) < count) {
                    store_pack(out, row, 0, column(i), loaded[i]);
                }
            });
        }
    }
};

/// Sums over the columns, which gives one number for each input row and head.
template <int lanes, class Loader, class Sink> struct RowSums {
    using Value = typename Loader::Value;
    using Values = Pack<Value, lanes>;

    RowGroups groups;
    Shape shape;
    RowSumLayout layout;
    Loader loader;
    Sink sink;

    /// All threads of the warp must call this together, since they exchange sums by shuffles.
    __device__ void run(std::int64_t warp, int lane) const {
        const std::int64_t item = (warp * layout.across.per_warp()) + layout.across.team_of(lane);
        const std::int64_t row = shape.heads == 1 ? item : item / shape.heads;
        const std::int64_t head = item - (row * shape.heads);
        const int thread = layout.across.position_of(lane);
        Value total = item < layout.items ? share(row, head, thread) : 0;
        for (int step = layout.across / 2; step > 0; step /= 2) {
            total += __shfl_down_sync(whole_warp, total, step);
        }
        if (item < layout.items && thread == 0) {
            sink.store(row, head, Pack<Value, 1>::all(total));
        }
    }

private:
    __device__ Value share(std::int64_t row, std::int64_t head, int thread) const {
        constexpr int batch = Loader::branches ? 1 : RowSumLayout::packs_per_thread;
        const std::int64_t group = groups.of(row);
        const int step = layout.across * lanes;
        double total = 0;
        KEYREDUCE_UNROLL(1)
        for (std::int64_t first = std::int64_t{thread} * lanes; first < shape.width;
             first += max_block_rows * step) {
            const auto count = static_cast<int>(lesser(shape.width - first, max_block_rows * step));
            Values sums = Values::all(0);
            KEYREDUCE_UNROLL(1)
            for (int done = 0; done < count; done += batch * step) {
                const auto cursor = loader.at(per_turn<Loader>(row), per_turn<Loader>(group));
                const auto loaded = batch_of<batch>([&](int i) {
                    return loader.template load<Values>(
                        cursor, per_turn<Loader>(head),
                        first + lesser(done + (i * step), count - lanes));
                });
                unrolled<batch>([&](int i) {
                    const bool is_repeated = i > 0 && done + (i * step) >= count;
                    sums =
                        sums + Values::zip([&](Value x) { return is_repeated ? 0 : x; }, loaded[i]);
                });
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
