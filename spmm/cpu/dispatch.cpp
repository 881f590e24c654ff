#include "spmm/cpu/kernels.hpp"
#include "spmm/cpu/passes.hpp"

namespace keyreduce::detail::cpu {

void run(const spmm::EdgeJob& job, const Kernels& kernels, int threads) {
    auto& try_loops = KEYREDUCE_OF_ISA(kernels, try_edge_loops);
    const auto run_unfused = [&](const spmm::EdgeJob& pass) {
        if (!try_loops(pass, threads)) {
            KEYREDUCE_OF_ISA(kernels, run_edges)(pass, threads);
        }
    };
    run_passes(job, threads, [&](const spmm::EdgeJob& pass) {
        if (pass.fused_dot.out == nullptr) {
            run_unfused(pass);
        } else if (!try_loops(pass, threads)) {
            spmm::EdgeJob sum = pass;
            sum.fused_dot = {};
            run_unfused(sum);
            run_unfused(spmm::unfused_dot(pass));
        }
    });
}

} // namespace keyreduce::detail::cpu
