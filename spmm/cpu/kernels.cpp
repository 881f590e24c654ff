// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/cpu/kernels.hpp"

#include "reduce/cpu/engine.hpp"
#include "spmm/cpu/sums.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

KEYREDUCE_LOOP void run_edges(const spmm::EdgeJob& job, int threads) {
    const bool apart = job.tap.out != nullptr && !CpuWays::with_summand<float>(job, []<class>() {});
    spmm::EdgeJob jobs[2] = {job, job};
    if (apart) {
        jobs[0].tap = {};
        jobs[1] = spmm::tap_alone(job);
        jobs[1].resumes = true;
    }
    for (int i = 0; i <= (apart ? 1 : 0); ++i) {
        spmm::run<CpuWays>(Engine{threads}, jobs[i]);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
