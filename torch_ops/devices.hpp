#pragma once

// What depends on the devices of a build. `backend_for` is defined beside these.

#include <string_view>

#include "reduce/cuda/kernels.hpp"
#include "torch_ops/backend.hpp"

namespace keyreduce::detail {

/// torch's current stream of the current GPU. Only in a build with CUDA.
cuda::Stream current_cuda_stream();

/// CMake's names of the architectures that were compiled, with spaces between them.
std::string_view cuda_architectures();

} // namespace keyreduce::detail
