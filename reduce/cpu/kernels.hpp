#pragma once

#include <span>

#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// The jobs, compiled for one instruction set.
struct Kernels {
    const char* name;
    /// The result does not depend on `threads`. The mapping's offsets must be valid; an entry of
    /// its order or inverse that is out of range throws `std::out_of_range`.
    void (*run)(const Job& job, int threads);
};

/// The instruction sets of this build that this processor runs, the widest last.
std::span<const Kernels> supported_kernels();

/// The widest supported set, or the one that the environment variable `KEYREDUCE_CPU_ISA` named
/// at the first call. Throws `std::invalid_argument` if that one is not supported.
const Kernels& kernels();

} // namespace keyreduce::detail::cpu
