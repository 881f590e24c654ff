#pragma once

// Checks that all threads of a grid share, so that one kernel can make several of them.

// These assertions guard memory accesses, so every build compiles them without NDEBUG.
#ifdef NDEBUG
#error "the device-side assertions would be compiled away"
#endif

#include <cassert>
#include <cstdint>

#include "reduce/cuda/launch.cuh"

namespace keyreduce::detail::cuda {

/// Returns the blocks for `count` checks. A thread makes several, which costs less than a new
/// block.
inline std::int64_t blocks_for_checks(std::int64_t count) {
    constexpr std::int64_t checks_per_thread = 4;
    return ceil_div(count, checks_per_thread * block_threads);
}

template <class Index>
__device__ void require_in_range(const Index* indices, std::int64_t count, std::int64_t bound) {
    for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
        assert(indices[i] >= 0 && indices[i] < bound && "keyreduce: an index is out of range");
    }
}

__device__ inline void require_ascending(const std::int64_t* offsets, std::int64_t groups,
                                         std::int64_t rows) {
    for (std::int64_t i = thread_index(); i <= groups; i += thread_count()) {
        const bool valid = (i == 0 ? offsets[i] == 0 : offsets[i] >= offsets[i - 1]) &&
                           (i < groups || offsets[i] == rows);
        assert(valid && "keyreduce: offsets must ascend from 0 to the number of rows");
    }
}

} // namespace keyreduce::detail::cuda
