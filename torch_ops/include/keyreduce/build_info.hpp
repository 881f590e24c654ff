#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "keyreduce/export.hpp"

namespace keyreduce {

/// What this build can do, and how it will run here.
struct BuildInfo {
    /// Of keyreduce.
    std::string version;
    /// The torch that it was built against.
    std::string torch_version;
    /// As `TORCH_CUDA_ARCH_LIST` spells them, such as "9.0+PTX". Empty without CUDA.
    std::vector<std::string> cuda_architectures;
    /// The kernels chosen for this processor: "baseline", "avx2" or "avx512".
    std::string cpu_instruction_set;
    /// How many threads a call from this thread uses.
    std::int64_t threads = 0;
};

/// Describes this build. Include the result in a bug report.
KEYREDUCE_API BuildInfo build_info();

} // namespace keyreduce
