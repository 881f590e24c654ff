#pragma once

#include <cstdint>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/pack.cuh"
#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cuda {

/// One output row per input row, as work for `run_warps`.
template <int lanes, class Loader, class Stored> struct Map {
    using Values = Pack<typename Loader::Value, lanes>;

    Mapping mapping;
    MapLayout layout;
    Loader loader;
    Rows<Stored> out;

    __device__ void run(std::int64_t warp, int lane) const {
        const int across = layout.row.across;
        const std::int64_t item = warp / layout.row.tiles;
        const std::int64_t row = (item * (warp_threads / across)) + (lane / across);
        if (row >= mapping.rows) {
            return;
        }
        const auto cursor = loader.at(
            row, mapping.inverse != nullptr ? mapping.inverse[row] : mapping.group_of_entry(row));
        const std::int64_t tile = warp - (item * layout.row.tiles);
        const std::int64_t first = (tile * across * MapLayout::packs_per_thread) + (lane % across);

        // All loads come first: behind a store, the compiler could not start the next one early.
        Values loaded[MapLayout::packs_per_thread] = {};
        KEYREDUCE_UNROLL(MapLayout::packs_per_thread)
        for (int i = 0; i < MapLayout::packs_per_thread; ++i) {
            if (const std::int64_t pack = first + (i * across); pack < layout.row.packs) {
                loaded[i] = loader.template load<Values>(cursor, pack * lanes);
            }
        }
        KEYREDUCE_UNROLL(MapLayout::packs_per_thread)
        for (int i = 0; i < MapLayout::packs_per_thread; ++i) {
            if (const std::int64_t pack = first + (i * across); pack < layout.row.packs) {
                loaded[i].store(out[row] + (pack * lanes));
            }
        }
    }
};

} // namespace keyreduce::detail::cuda
