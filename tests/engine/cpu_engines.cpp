#include "reduce/cpu/routes.hpp"
#include "spmm/cpu/kernels.hpp"
#include "spmm/tensor_product/cpu/kernels.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

std::vector<TestEngine> engines() {
    constexpr int threads = 2;
    std::vector<TestEngine> result;
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        const auto run = [&](const auto& job) { cpu::run(job, kernels, threads); };
        result.push_back(
            {kernels.name, [&](const Job& job) { kernels.run(job, threads); }, run, run, run, run});
    }
    return result;
}

} // namespace keyreduce::detail::testing
