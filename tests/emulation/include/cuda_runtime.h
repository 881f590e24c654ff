#pragma once

// The part of the CUDA language and runtime that our kernels use, on the CPU. With this folder on
// the include path, a .cu file compiles unchanged as C++.

#include <cassert>
#include <cstdint>
#include <cstring>

#include "tests/emulation/emulator.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __device__
#define __launch_bounds__(...)
// Blocks run one after the other, so they can all use the same memory.
#define __shared__ static

#define threadIdx (::emulation::position().thread)
#define blockIdx (::emulation::position().block)
// `gridDim` cannot be a macro, since a field of the launch configuration has the same name.
inline const emulation::Dim& gridDim = emulation::grid;

#ifndef NDEBUG
#undef assert
#define assert(condition) ((condition) ? void() : ::emulation::trap(#condition))
#endif

using dim3 = emulation::Dim;
using cudaStream_t = void*;
using cudaError_t = const char*;
inline constexpr const char* cudaSuccess = nullptr;

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t error) { return error; }

/// Unlike the real one, this returns when the kernel has run, and reports its failure at once.
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
    return emulation::launch(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
}

inline void __syncthreads() { emulation::sync_block(); }

template <class T> T __shfl_down_sync(unsigned mask, T value, int delta) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof(T));
    bits = emulation::shuffle_down(mask, bits, delta);
    std::memcpy(&value, &bits, sizeof(T));
    return value;
}
// NOLINTEND(bugprone-reserved-identifier)
