#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include <cuda_runtime.h>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/kernels.hpp"

namespace keyreduce::detail::cuda {

/// Kernels ask for this many blocks to fit on a multiprocessor. Four limit a thread to 128
/// registers. From Blackwell on, nvcc needs more for the same kernels, and three allow 168. Without
/// such a bound, the assembler spills a few registers to fit one more block.
inline constexpr int least_resident_blocks = 3;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
inline constexpr int resident_blocks = least_resident_blocks;
#else
inline constexpr int resident_blocks = 4;
#endif

/// The mask of a shuffle or a vote in which all threads of the warp take part.
inline constexpr unsigned whole_warp = ~0U;

__device__ inline std::int64_t thread_index() {
    return (std::int64_t{blockIdx.x} * block_threads) + threadIdx.x;
}

__device__ inline std::int64_t thread_count() { return std::int64_t{gridDim.x} * block_threads; }

inline void check(cudaError_t error) {
    if (error != cudaSuccess) {
        throw std::runtime_error(std::string("keyreduce: CUDA error: ") +
                                 cudaGetErrorString(error));
    }
}

/// CUDA refuses 2³¹ blocks or more, and so does a launch with this configuration.
inline cudaLaunchConfig_t configuration(std::int64_t blocks, Stream stream) {
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(lesser<std::int64_t>(blocks, UINT32_MAX)));
    config.blockDim = dim3(block_threads);
    config.stream = static_cast<cudaStream_t>(stream);
    return config;
}

/// Enqueues `kernel`, unless there are no `blocks`.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), std::int64_t blocks, Stream stream,
            const Arguments&... arguments) {
    if (blocks > 0) {
        const cudaLaunchConfig_t config = configuration(blocks, stream);
        check(cudaLaunchKernelEx(&config, kernel, arguments...));
    }
}

// Each warp takes one piece of work. With a loop over several, the compiler would keep everything
// that does not change in registers, which doubles their number in some kernels.
template <class Work>
__global__ void __launch_bounds__(block_threads, resident_blocks) run_warps(const Work work) {
    const std::int64_t warp =
        (std::int64_t{blockIdx.x} * block_warps) + (threadIdx.x / warp_threads);
    if (warp < work.layout.warps) {
        work.run(warp, static_cast<int>(threadIdx.x % warp_threads));
    }
}

/// Has every thread of a warp call `work.run(warp, lane)`, for each of `work.layout.warps` warps.
template <class Work> void launch_warps(const Work& work, Stream stream) {
    launch(run_warps<Work>, ceil_div<std::int64_t>(work.layout.warps, block_warps), stream, work);
}

/// Returns scratch memory for `count` elements, or null if there are none.
template <class T> T* scratch_for(std::int64_t count, AllocateScratch allocate) {
    return count == 0 ? nullptr : static_cast<T*>(allocate(count * std::int64_t{sizeof(T)}));
}

} // namespace keyreduce::detail::cuda
