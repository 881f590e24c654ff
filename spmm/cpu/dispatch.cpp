#include "spmm/cpu/kernels.hpp"
#include "spmm/cpu/passes.hpp"

namespace keyreduce::detail::cpu {

void run(const spmm::EdgeJob& job, const Kernels& kernels, int threads) {
    auto& chosen = KEYREDUCE_OF_ISA(kernels, run_edges);
    run_passes(job, threads, [&](const spmm::EdgeJob& pass) { chosen(pass, threads); });
}

} // namespace keyreduce::detail::cpu
