// Chooses among the instruction sets at run time.

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "reduce/cpu/kernels.hpp"

namespace keyreduce::detail::cpu {
namespace {

std::vector<Kernels> detect() {
    std::vector<Kernels> result{baseline::entry_points};
#ifdef KEYREDUCE_X86_KERNELS
    // The AVX2 kernels also use F16C, which Clang cannot test for by name. F16C is older than both
    // AVX2 and FMA, so these two imply it.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        result.push_back(avx2::entry_points);
    }
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        result.push_back(avx512::entry_points);
    }
#endif
    return result;
}

const Kernels& choose() {
    const char* const wanted = std::getenv("KEYREDUCE_CPU_ISA");
    if (wanted == nullptr || *wanted == '\0') {
        return supported_kernels().back();
    }
    std::string accepted;
    for (const Kernels& candidate : supported_kernels()) {
        if (std::string_view(candidate.name) == wanted) {
            return candidate;
        }
        accepted += accepted.empty() ? "" : ", ";
        accepted += candidate.name;
    }
    throw std::invalid_argument("keyreduce: on this processor KEYREDUCE_CPU_ISA must be one of " +
                                accepted + ", got '" + wanted + "'");
}

} // namespace

std::span<const Kernels> supported_kernels() {
    static const std::vector<Kernels> supported = detect();
    return supported;
}

const Kernels& kernels() {
    static const Kernels& chosen = choose();
    return chosen;
}

} // namespace keyreduce::detail::cpu
