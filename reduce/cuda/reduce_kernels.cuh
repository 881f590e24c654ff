#pragma once

// A segment reduction in two kernels, without atomics. See `ReduceLayout`.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/launch.cuh"
#include "reduce/cuda/pack.cuh"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cuda {

/// The partial results of long groups, which the first kernel leaves for the second to merge.
template <class Carry> struct Pieces {
    /// Each chunk has two rows of carries, one for each piece that it can hold.
    Rows<Carry> carries;
    /// For each chunk, the long group that starts in it, or -1 if there is none.
    std::int64_t* starting;

    __device__ Carry* of(std::int64_t chunk, bool starts_here) const {
        return carries[(2 * chunk) + (starts_here ? 1 : 0)];
    }
};

template <int lanes, class Combiner, class Loader, class Output> struct Reduction {
    using Value = typename Loader::Value;
    using Carry = typename Combiner::template Carry<Value>;
    using Values = Pack<Value, lanes>;
    using Carries = Pack<Carry, lanes>;

    Mapping mapping;
    Shape shape;
    ReduceLayout layout;
    Loader loader;
    Output output;
    Pieces<Carry> pieces;

    /// Does the share of thread `lane` in the work of `warp`. The whole warp must call it.
    __device__ void run(std::int64_t warp, int lane) const {
        const RowLayout& row = layout.row;
        const bool on_chunk = warp < layout.chunk_warps;
        const std::int64_t index = on_chunk ? warp : warp - layout.chunk_warps;
        const std::int64_t item = index / row.tiles;
        const std::int64_t pack = ((index - (item * row.tiles)) * row.across) + (lane % row.across);
        const int down = on_chunk ? warp_threads / row.across : layout.down;
        const Place place{pack * lanes, pack < row.packs, lane / row.across % down, down};
        if (on_chunk) {
            reduce_chunk(item, place);
        } else {
            reduce_short((item * layout.teams()) + (lane / (row.across * down)), place);
        }
    }

private:
    /// A thread's place in its team: it takes every `down`-th entry, from the `depth`-th on.
    struct Place {
        std::int64_t column;
        bool in_row;
        int depth;
        int down;

        __device__ bool stores() const { return in_row && depth == 0; }
    };

    __device__ void reduce_short(std::int64_t group, Place place) const {
        const bool exists = group < mapping.groups;
        const std::int64_t begin = exists ? mapping.offsets[group] : 0;
        const std::int64_t count = exists ? mapping.offsets[group + 1] - begin : 0;
        const bool is_short = exists && count <= layout.chunk_rows;
        const Carries total = reduce_entries(group, begin, begin + (is_short ? count : 0), place);
        if (!is_short || !place.stores()) {
            return;
        }
        if (count > 0) {
            output.store(group, 0, place.column, total, count);
        } else {
            store_pack(output.matrix, group, 0, place.column, Values::all(output.empty));
        }
    }

    __device__ void reduce_chunk(std::int64_t chunk, Place place) const {
        const std::int64_t begin = chunk * layout.chunk_rows;
        const std::int64_t end = lesser(begin + layout.chunk_rows, mapping.rows);
        std::int64_t starting = -1;
        KEYREDUCE_UNROLL(1)
        for (int side = 0; side < 2; ++side) {
            // A long group that reaches into the chunk holds its first entry. A long group that
            // starts in the chunk holds its last entry.
            const bool starts_here = side == 1;
            const std::int64_t group = mapping.group_of_entry(starts_here ? end - 1 : begin);
            const std::int64_t first = mapping.offsets[group];
            const std::int64_t last = mapping.offsets[group + 1];
            if (last - first <= layout.chunk_rows || (first >= begin) != starts_here) {
                continue;
            }
            const Carries total =
                reduce_entries(group, greater(first, begin), lesser(last, end), place);
            if (place.stores()) {
                total.store(pieces.of(chunk, starts_here), place.column);
            }
            starting = starts_here ? group : -1;
        }
        if (place.column == 0 && place.depth == 0) {
            pieces.starting[chunk] = starting;
        }
    }

    /// Reduces a range of entries, and returns the team's result in its thread of depth 0. All
    /// threads of the warp must call this together.
    __device__ Carries reduce_entries(std::int64_t group, std::int64_t begin, std::int64_t end,
                                      Place place) const {
        Carries total = Carries::all(Combiner::template identity<Carry>());
        const Spot spot(shape, place.column);
        for (std::int64_t entry = begin + place.depth; place.in_row && entry < end;) {
            const std::int64_t stop = lesser(end, entry + (max_block_rows * place.down));
            Values block = Values::all(Combiner::template identity<Value>());
            // A whole batch has no branch between its loads, so the loads are in flight together.
            if constexpr (!Loader::branches) {
                constexpr int batch = 4;
                const std::int64_t down = place.down;
                for (; entry + ((batch - 1) * down) < stop; entry += batch * down) {
                    Values loaded[batch];
                    KEYREDUCE_UNROLL(batch)
                    for (int i = 0; i < batch; ++i) {
                        loaded[i] = load(group, entry + (i * down), spot);
                    }
                    KEYREDUCE_UNROLL(batch)
                    for (const Values& values : loaded) {
                        block = Combiner::combine(block, values);
                    }
                }
            }
            KEYREDUCE_UNROLL(1)
            for (; entry < stop; entry += place.down) {
                block = Combiner::combine(block, load(group, entry, spot));
            }
            total = Combiner::combine(total, block.template as<Carry>());
        }
        for (int step = place.down / 2; step > 0; step /= 2) {
            Carries below;
            KEYREDUCE_UNROLL(lanes)
            for (int i = 0; i < lanes; ++i) {
                below.lane[i] = __shfl_down_sync(~0U, total.lane[i], step * layout.row.across);
            }
            total = Combiner::combine(total, below);
        }
        return total;
    }

    __device__ Values load(std::int64_t group, std::int64_t entry, Spot spot) const {
        return loader.template load<Values>(loader.at(mapping.row(entry), group), spot.head,
                                            spot.column);
    }
};

/// Combines the pieces of each long group in a fixed order, a block per group and tile of `row`.
template <class Combiner, class Carry, class Output>
__global__ void __launch_bounds__(block_threads, 1)
    merge_pieces(const Mapping mapping, const ReduceLayout layout, const RowLayout row,
                 const Pieces<Carry> pieces, const Output output) {
    using Lane = Pack<Carry, 1>;
    __shared__ Lane partial[block_threads];
    const int thread = static_cast<int>(threadIdx.x);
    const int depth = thread / row.across;
    const int down = block_threads / row.across;

    for (std::int64_t item = blockIdx.x; item < layout.chunks * row.tiles; item += gridDim.x) {
        const std::int64_t first = item / row.tiles;
        const std::int64_t group = pieces.starting[first];
        if (group < 0) {
            continue;
        }
        const std::int64_t last = (mapping.offsets[group + 1] - 1) / layout.chunk_rows;
        const std::int64_t column = (item % row.tiles * row.across) + (thread % row.across);
        Lane total = Lane::all(Combiner::template identity<Carry>());
        for (std::int64_t chunk = first + depth; column < row.packs && chunk <= last;
             chunk += down) {
            total = Combiner::combine(total, Lane::load(pieces.of(chunk, chunk == first), column));
        }
        for (int step = down / 2; step > 0; step /= 2) {
            partial[thread] = total;
            __syncthreads();
            if (depth < step) {
                total = Combiner::combine(total, partial[thread + (step * row.across)]);
            }
            __syncthreads();
        }
        if (depth == 0 && column < row.packs) {
            output.store(group, 0, column, total, mapping.count(group));
        }
    }
}

} // namespace keyreduce::detail::cuda
