#pragma once

// What depends on the devices of a build. `backend_for` is defined beside these.

#include <string_view>

#include "reduce/cuda/kernels.hpp"
#include "torch_ops/backend/backend.hpp"

namespace keyreduce::detail {

/// torch's current stream of the current GPU. Only in a build with CUDA.
cuda::Stream current_cuda_stream();

/// Whether work for `device` is being captured in a CUDA graph, rather than run.
bool is_capturing(at::Device device);

/// CMake's names of the architectures that were compiled, with spaces between them.
std::string_view cuda_architectures();

} // namespace keyreduce::detail
