// Provides the emulated CUDA kernels as the engine that the tests in tests/engine check.

#include "reduce/cuda/folds.hpp"
#include "spmm/cuda/kernels.hpp"
#include "spmm/tensor_product/cuda/kernels.hpp"
#include "tests/emulation/scratch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

std::vector<TestEngine> engines() {
    const auto run = [](const auto& job) { cuda::run(job, nullptr, Scratch()); };
    return {{"emulated CUDA", run, run, run, run, run}};
}

} // namespace keyreduce::detail::testing
