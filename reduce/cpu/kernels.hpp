#pragma once

#include <span>

#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// The jobs, compiled for one instruction set. Each takes the number of threads to use, on which
/// its result does not depend.
struct Kernels {
    const char* name;
    void (*reduce)(const ReduceJob&, int threads);
    void (*broadcast)(const BroadcastJob&, int threads);
};

/// The instruction sets of this build that this processor runs, the widest last.
std::span<const Kernels> supported_kernels();

/// The widest supported set, or the one that the environment variable `KEYREDUCE_CPU_ISA` named
/// at the first call. Throws `std::invalid_argument` if that one is not supported.
const Kernels& kernels();

} // namespace keyreduce::detail::cpu
