#pragma once

// The part of the CUDA language and runtime that our kernels use, on the CPU. With this folder on
// the include path, a .cu file compiles unchanged as C++.

#include <atomic>
#include <bit>
#include <cassert>
#include <cstdint>
#include <cstring>

#include "tests/emulation/emulator.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __device__
#define __launch_bounds__(...)
// Blocks run one after the other, so they can all use the same memory. It does not keep its
// contents across a barrier of the grid.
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

enum cudaLaunchAttributeID : std::uint8_t { cudaLaunchAttributeCooperative };
enum cudaDeviceAttr : std::uint8_t { cudaDevAttrMultiProcessorCount };

struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    struct {
        int cooperative;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};

inline cudaError_t cudaGetDevice(int* device) {
    *device = 0;
    return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/,
                                          int /*device*/) {
    *value = 1;
    return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t error) { return error; }

/// Unlike the real one, this returns when the kernel has run, and reports its failure at once.
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
    const bool cooperative = config->numAttrs > 0 && config->attrs->val.cooperative != 0;
    return emulation::launch(config->gridDim.x, config->blockDim.x, cooperative,
                             [&] { kernel(arguments...); });
}

inline void __syncwarp() { emulation::sync_warp(); }
inline void __syncthreads() { emulation::sync_block(); }

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clzll(long long bits) { return std::countl_zero(static_cast<std::uint64_t>(bits)); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return emulation::ballot(mask, vote != 0);
}

template <class T> T __shfl_sync(unsigned mask, T value, unsigned lane) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof(T));
    bits = emulation::shuffle(mask, bits, lane);
    std::memcpy(&value, &bits, sizeof(T));
    return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
    return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

/// A thread whose source lies past the end of the warp gets its own value back.
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta) {
    const unsigned lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane + delta < 32 ? lane + delta : lane);
}

namespace emulation {
/// No other fiber runs in between, and the atomic accesses tell ThreadSanitizer so.
template <class T, class Change> void change_atomically(T* address, Change change) {
    const std::atomic_ref<T> value(*address);
    value.store(change(value.load(std::memory_order_relaxed)), std::memory_order_relaxed);
}
} // namespace emulation

template <class T> void atomicAdd(T* address, T value) {
    emulation::change_atomically(address, [&](T old) { return old + value; });
}
template <class T> void atomicMin(T* address, T value) {
    emulation::change_atomically(address, [&](T old) { return value < old ? value : old; });
}
template <class T> void atomicMax(T* address, T value) {
    emulation::change_atomically(address, [&](T old) { return value > old ? value : old; });
}
// NOLINTEND(bugprone-reserved-identifier)
