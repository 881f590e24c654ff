#pragma once

#include <cstdint>
#include <span>

#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// The instruction sets that CPU kernels are compiled for. Each has a namespace of the same name.
/// A new one goes here, into the two macros below, into the detection in dispatch.cpp and into
/// cmake/InstructionSets.cmake.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

/// Repeats a declaration in the namespace of each instruction set. Use it inside namespace `cpu`,
/// and define the declared name in a source that `keyreduce_add_per_isa` compiles.
#define KEYREDUCE_DECLARE_PER_ISA(...)                                                             \
    namespace baseline {                                                                           \
    __VA_ARGS__;                                                                                   \
    }                                                                                              \
    namespace avx2 {                                                                               \
    __VA_ARGS__;                                                                                   \
    }                                                                                              \
    namespace avx512 {                                                                             \
    __VA_ARGS__;                                                                                   \
    }

/// Picks `name` from the namespace of the instruction set of `kernels`. The result is an lvalue.
/// Use it only in a library that has `keyreduce_add_per_isa`, which says whether x86 kernels exist.
#ifdef KEYREDUCE_X86_KERNELS
#define KEYREDUCE_OF_ISA(kernels, name)                                                            \
    ((kernels).isa == ::keyreduce::detail::cpu::Isa::avx512                                        \
         ? ::keyreduce::detail::cpu::avx512::name                                                  \
     : (kernels).isa == ::keyreduce::detail::cpu::Isa::avx2                                        \
         ? ::keyreduce::detail::cpu::avx2::name                                                    \
         : ::keyreduce::detail::cpu::baseline::name)
#else
#define KEYREDUCE_OF_ISA(kernels, name)                                                            \
    (static_cast<void>(kernels), ::keyreduce::detail::cpu::baseline::name)
#endif

/// The kernels of all jobs, compiled for one instruction set.
struct Kernels {
    Isa isa;
    const char* name;
    /// Runs a job with the segment engine, whatever its width: routes.hpp also knows the other
    /// loops. The result does not depend on `threads`. The mapping's offsets must be valid; an
    /// entry of its order or inverse that is out of range throws `std::out_of_range`.
    void (*run)(const Job& job, int threads);
};

KEYREDUCE_DECLARE_PER_ISA(extern const Kernels entry_points)

/// Returns the instruction sets of this build that this processor supports, with the widest last.
std::span<const Kernels> supported_kernels();

/// Returns the kernels of the widest supported instruction set. If the environment variable
/// `KEYREDUCE_CPU_ISA` is set at the first call, it names the set instead. Throws
/// `std::invalid_argument` if the named set is not supported.
const Kernels& kernels();

} // namespace keyreduce::detail::cpu
