// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/cpu/kernels.hpp"

#include "reduce/cpu/engine.hpp"
#include "reduce/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

KEYREDUCE_LOOP void run_job(const Job& job, int threads) { run(Engine{threads}, job); }

} // namespace

constinit const Kernels table{Isa::KEYREDUCE_ISA, KEYREDUCE_ISA_NAME, run_job};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
