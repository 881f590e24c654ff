// A kernel with a fault of the caller's choice, to show that the emulation catches it.

#include <cstdio>
#include <string_view>
#include <vector>

#include "reduce/cuda/launch.cuh"

namespace {

using keyreduce::detail::cuda::block_threads;

/// Reverses the block's values through shared memory.
__global__ void reverse(int* values, bool overrun, bool no_barrier, bool divergent) {
    __shared__ int shared[block_threads];
    const unsigned thread = threadIdx.x;
    shared[thread] = values[thread + (overrun ? 1 : 0)];
    if (!no_barrier && !(divergent && thread == 5)) {
        __syncthreads();
    }
    values[thread] = shared[block_threads - 1 - thread];
}

} // namespace

int main(int argc, char** argv) {
    const std::string_view fault = argc > 1 ? argv[1] : "";
    std::vector<int> values(block_threads);
    values.back() = 7;
    try {
        keyreduce::detail::cuda::launch(reverse, 1, nullptr, values.data(), fault == "overrun",
                                        fault == "no-barrier", fault == "divergent");
    } catch (const std::runtime_error& error) {
        std::puts(error.what());
    }
    return values.front() == 7 ? 0 : 1;
}
