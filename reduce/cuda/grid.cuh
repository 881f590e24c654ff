#pragma once

// A *cooperative* kernel has all its blocks running at once, so that they can wait for each other.

#include <algorithm>
#include <cstdint>

#include <cooperative_groups.h>

#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/launch.cuh"

namespace keyreduce::detail::cuda {

/// Waits for all threads of the kernel, and makes their writes visible.
__device__ inline void sync_grid() { cooperative_groups::this_grid().sync(); }

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % warp_threads); }

__device__ inline int warp_in_grid() { return static_cast<int>(thread_index() / warp_threads); }

/// The items that a thread takes at a time.
inline constexpr int grid_batch = 4;
using Items = Positions<grid_batch>;

/// Returns the blocks of a cooperative kernel that works on `items` items.
inline std::int64_t cooperative_blocks(std::int64_t items) {
    int device = 0;
    int processors = 0;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    return std::clamp<std::int64_t>(ceil_div(items, std::int64_t{grid_batch} * block_threads), 1,
                                    std::int64_t{processors} * least_resident_blocks);
}

/// Enqueues a cooperative kernel, whose launch bounds must ask for `resident_blocks`.
template <class Work>
void launch_cooperative(void (*kernel)(Work), std::int64_t blocks, Stream stream,
                        const Work& work) {
    cudaLaunchAttribute cooperative{};
    cooperative.id = cudaLaunchAttributeCooperative;
    cooperative.val.cooperative = 1;
    cudaLaunchConfig_t config = configuration(blocks, stream);
    config.attrs = &cooperative;
    config.numAttrs = 1;
    check(cudaLaunchKernelEx(&config, kernel, work));
}

/// Divides `count` items among the warps in consecutive runs, and calls `visit(items, present)` for
/// each batch of this warp's run. Only the first `present` of the thread's items are its own, and
/// the others repeat the last item of the run. A thread gets the same items in every call.
template <class Visit> __device__ void each_batch(std::int64_t count, Visit visit) {
    const std::int64_t run = ceil_div(count, thread_count()) * warp_threads;
    const std::int64_t end = lesser((warp_in_grid() + 1) * run, count);
    KEYREDUCE_UNROLL(1)
    for (std::int64_t first = warp_in_grid() * run; first < end;
         first += std::int64_t{grid_batch} * warp_threads) {
        const std::int64_t own = first + lane_index();
        const std::int64_t present = (end - own + warp_threads - 1) / warp_threads;
        visit(positions_from<grid_batch>(own, warp_threads, end),
              static_cast<int>(lesser<std::int64_t>(present, grid_batch)));
    }
}

/// Gives every thread of the warp the combination of all their values.
template <class T, class Combine> __device__ T warp_reduce(T value, Combine combine) {
    KEYREDUCE_UNROLL(1)
    for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
    }
    return value;
}

/// Returns how many of the `votes` come from threads before this one in the warp.
__device__ inline int votes_before(unsigned votes) {
    return __popc(votes & ((1U << lane_index()) - 1));
}

} // namespace keyreduce::detail::cuda
