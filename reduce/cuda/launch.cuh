#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include <cuda_runtime.h>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/kernels.hpp"

namespace keyreduce::detail::cuda {

__device__ inline std::int64_t thread_index() {
    return (std::int64_t{blockIdx.x} * block_threads) + threadIdx.x;
}

__device__ inline std::int64_t thread_count() { return std::int64_t{gridDim.x} * block_threads; }

/// Enqueues `kernel`, unless there are no `blocks`. The grid can be smaller than asked for, so
/// every kernel strides over its work.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), std::int64_t blocks, Stream stream,
            const Arguments&... arguments) {
    if (blocks == 0) {
        return;
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(lesser(blocks, max_grid_blocks)));
    config.blockDim = dim3(block_threads);
    config.stream = static_cast<cudaStream_t>(stream);
    if (const cudaError_t error = cudaLaunchKernelEx(&config, kernel, arguments...);
        error != cudaSuccess) {
        throw std::runtime_error(std::string("keyreduce: CUDA error: ") +
                                 cudaGetErrorString(error));
    }
}

// The launch bounds ask for a minimum of resident blocks. Without one, the assembler spills a few
// registers to fit one more block.
template <class Work>
__global__ void __launch_bounds__(block_threads, 1) run_warps(const Work work) {
    const int lane = static_cast<int>(threadIdx.x % warp_threads);
    for (std::int64_t warp = thread_index() / warp_threads; warp < work.layout.warps;
         warp += thread_count() / warp_threads) {
        work.run(warp, lane);
    }
}

/// Has every thread of a warp call `work.run(warp, lane)`, for each of `work.layout.warps` warps.
template <class Work> void launch_warps(const Work& work, Stream stream) {
    launch(run_warps<Work>, ceil_div<std::int64_t>(work.layout.warps, block_warps), stream, work);
}

} // namespace keyreduce::detail::cuda
