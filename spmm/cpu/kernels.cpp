// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/cpu/kernels.hpp"

#include "reduce/cpu/engine.hpp"
#include "spmm/cpu/sums.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

KEYREDUCE_LOOP void run_edges(const spmm::EdgeJob& job, int threads) {
    spmm::run<CpuPolicy>(Engine{threads}, job);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
