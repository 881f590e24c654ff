#include "spmm/cpu/kernels.hpp"
#include "spmm/cpu/passes.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// In a weighted sum of single numbers, the weights arrive as a second factor. This returns the job
/// with that factor as its scale, which gives it the loop of the weighted sum.
spmm::EdgeJob with_weights_as_scale(spmm::EdgeJob job) {
    spmm::Message& message = job.message;
    const bool sums =
        job.aggregation == spmm::Aggregation::sum || job.aggregation == spmm::Aggregation::mean;
    if (sums && job.shape.size() == 1 && !job.masked && job.fused_dot.out == nullptr &&
        message.formula == spmm::Formula::mul && message.count == 2 && !message.scaled &&
        message.operands[1].type == job.arithmetic) {
        message.scale = message.operands[--message.count];
        message.scaled = message.scale.scalar = true;
    }
    return job;
}

} // namespace

void run(const spmm::EdgeJob& job, const Kernels& kernels, int threads) {
    auto& try_loops = KEYREDUCE_OF_ISA(kernels, try_edge_loops);
    const auto run_unfused = [&](const spmm::EdgeJob& pass) {
        if (!try_loops(pass, threads)) {
            KEYREDUCE_OF_ISA(kernels, run_edges)(pass, threads);
        }
    };
    run_passes(with_weights_as_scale(job), threads, [&](const spmm::EdgeJob& pass) {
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
