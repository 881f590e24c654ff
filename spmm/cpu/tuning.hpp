#pragma once

// Every threshold of the CPU's loops over edges, with its reason. Like those of
// reduce/cpu/tuning.hpp, they depend on sizes and types only. The cost model for tiles and
// partitions is spmm/schedule.cpp.

#include <cstdint>

#include "reduce/cpu/tuning.hpp"

namespace keyreduce::detail::cpu::tuning {

/// The accumulators of a tile take at most half of the 16 vector registers of AVX2. A loop is
/// compiled for every number of vectors up to this, so 65 floats take five vectors of AVX-512 and
/// not eight.
inline constexpr int max_edge_packs = 8;

/// A head of this many columns repays a loop of its own. A tile spans several narrower heads, and
/// one permutation per vector then gives each lane the scale of its head.
inline constexpr int wide_head_columns = 64;

/// Returns whether a job over that many edges or groups repays waking other threads. An edge costs
/// its vectors and about three more, and a smaller job is done in some ten microseconds. The tasks
/// are the same either way.
constexpr bool is_worth_threads(std::int64_t items, std::int64_t vectors) {
    return items > 49152 / (vectors + 3);
}

/// A *run* is the edges whose ids are looked up and checked together. Its rows have about this many
/// elements, so that they stay in the cache while one tile after another reads them.
inline constexpr std::int64_t run_elements = 32768;

/// The loops usually prefetch the rows of the edge that comes this many places later.
inline constexpr std::int64_t edges_ahead = 32;

/// Rows are prefetched only if one tile of all of them takes more than this, which is about the
/// size of a core's own caches.
inline constexpr std::int64_t cached_tile_bytes = 1 << 20;

/// Wide rows that are read once each come from main memory if they have more elements than this,
/// which is about the size of the shared cache. Runs then have only `streams` edges.
inline constexpr std::int64_t shared_cache_elements = 1 << 22;

/// The partial dots of a row's tiles are added up in the arithmetic type, without a wider
/// accumulator. Limiting the number of tiles limits the rounding error.
inline constexpr std::int64_t max_dot_tiles = 64;

} // namespace keyreduce::detail::cpu::tuning
