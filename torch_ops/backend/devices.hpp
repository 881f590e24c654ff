#pragma once

// The functions that depend on which devices a build supports. devices.cpp defines them and
// `backend_for`. The emulation of CUDA in the tests replaces that file with its own.

#include <string_view>

#include "reduce/cuda/kernels.hpp"
#include "torch_ops/backend/backend.hpp"

namespace keyreduce::detail {

/// Returns torch's current stream on the current GPU. It exists only in a build with CUDA.
cuda::Stream current_cuda_stream();

/// Returns whether work for `device` is being captured in a CUDA graph, rather than run.
bool is_capturing(at::Device device);

/// Returns CMake's names of the GPU architectures that were compiled, separated by spaces.
std::string_view cuda_architectures();

} // namespace keyreduce::detail
