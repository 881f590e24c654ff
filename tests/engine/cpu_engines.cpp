#include "spmm/cpu/kernels.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

std::vector<TestEngine> engines() {
    constexpr int threads = 2;
    std::vector<TestEngine> result;
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        result.push_back({kernels.name, [&](const Job& job) { kernels.run(job, threads); },
                          [&](const spmm::EdgeJob& job) { cpu::run(job, kernels, threads); }});
    }
    return result;
}

} // namespace keyreduce::detail::testing
