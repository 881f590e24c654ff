// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "spmm/cpu/kernels.hpp"

#include "reduce/cpu/engine.hpp"
#include "spmm/cpu/policy.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

KEYREDUCE_LOOP void run_edges(const spmm::EdgeJob& job, int threads) {
    spmm::run<CpuPolicy>(Engine{threads}, job);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
