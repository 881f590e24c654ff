// Provides the emulated CUDA kernels as the engine that the tests in tests/engine check.

#include <cstddef>
#include <list>

#include "reduce/cuda/folds.hpp"
#include "spmm/cuda/kernels.hpp"
#include "spmm/tensor_product/cuda/kernels.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

std::vector<TestEngine> engines() {
    const auto run = [](const auto& job) {
        // Scratch memory is exactly as large as requested and is filled with huge numbers, which
        // exposes overruns and reads before writes.
        std::list<std::vector<std::byte>> scratch;
        cuda::run(job, nullptr, [&](std::int64_t bytes) -> void* {
            return scratch.emplace_back(bytes, std::byte{0x7F}).data();
        });
    };
    return {{"emulated CUDA", run, run, run, run, run}};
}

} // namespace keyreduce::detail::testing
