// Has the engine's tests check the CUDA kernels.

#include <cstddef>
#include <list>

#include "spmm/cuda/kernels.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

std::vector<TestEngine> engines() {
    const auto run = [](const auto& job) {
        // Exactly as large as asked for, and full of huge numbers.
        std::list<std::vector<std::byte>> scratch;
        cuda::run(job, nullptr, [&](std::int64_t bytes) -> void* {
            return scratch.emplace_back(bytes, std::byte{0x7F}).data();
        });
    };
    return {{"emulated CUDA", run, run}};
}

} // namespace keyreduce::detail::testing
