#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "keyreduce/export.hpp"

namespace keyreduce {

/// What this build can do, and how it will run here.
struct BuildInfo {
    /// The version of keyreduce.
    std::string version;
    /// The version of torch that keyreduce was built against.
    std::string torch_version;
    /// The GPU architectures that were compiled, as `TORCH_CUDA_ARCH_LIST` spells them, such as
    /// "9.0+PTX". The list is empty in a build without CUDA.
    std::vector<std::string> cuda_architectures;
    /// The kernels chosen for this processor: "baseline", "avx2" or "avx512".
    std::string cpu_instruction_set;
    /// How many threads a call from this thread uses.
    std::int64_t threads = 0;
};

/// Describes this build. Include the result in a bug report.
KEYREDUCE_API BuildInfo build_info();

} // namespace keyreduce
