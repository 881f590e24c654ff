#pragma once

// A thread hides the latency of memory by having a *batch* of loads in flight together. A load
// cannot start early if it follows a branch or a store, so kernels decide types once per batch, and
// load a whole batch before they use any of it. The last batch of a range repeats its last
// position.

#include <cstdint>

#include <cuda_runtime.h>

#include "reduce/portability.hpp"

namespace keyreduce::detail::cuda {

/// A few values in registers. Its indices must be known at compile time.
template <class T, int size> struct Batch {
    T items[size];

    __device__ T& operator[](int i) { return items[i]; }
    __device__ const T& operator[](int i) const { return items[i]; }

    /// Drops the first item and moves the others up, so that a loop needs no unrolling to take
    /// each.
    __device__ void shift() {
        KEYREDUCE_UNROLL(size)
        for (int i = 0; i + 1 < size; ++i) {
            items[i] = items[i + 1];
        }
    }
};

/// Returns the batch whose item `i` is `make(i)`.
template <int size, class Make> __device__ auto batch_of(Make make) {
    Batch<decltype(make(0)), size> result;
    KEYREDUCE_UNROLL(size)
    for (int i = 0; i < size; ++i) {
        result[i] = make(i);
    }
    return result;
}

template <int size> using Positions = Batch<std::int64_t, size>;

/// Returns `first`, `first + step` and so on, with `end - 1` in place of any that reach `end`.
template <int size>
__device__ Positions<size> positions_from(std::int64_t first, std::int64_t step, std::int64_t end) {
    return batch_of<size>([&](int i) { return lesser(first + (i * step), end - 1); });
}

/// Returns the `ids` at some positions, or the positions themselves if `ids` is null. No id may be
/// negative: extending a sign would make the thread wait for the load at once.
template <int size>
__device__ Positions<size> ids_at(const void* ids, bool is_int32, const Positions<size>& at) {
    if (ids == nullptr) {
        return at;
    }
    const auto read = [&](const auto* list) {
        return batch_of<size>([&](int i) -> std::int64_t { return list[at[i]]; });
    };
    return is_int32 ? read(static_cast<const std::uint32_t*>(ids))
                    : read(static_cast<const std::int64_t*>(ids));
}

/// Returns `value`. For a loader that branches, it also keeps the compiler from knowing that the
/// value is the same in each turn of a loop. The compiler would otherwise compute the addresses for
/// every branch before the loop, and hold them all in registers.
template <class Loader> __device__ std::int64_t per_turn(std::int64_t value) {
#ifdef __CUDA_ARCH__
    if constexpr (Loader::branches) {
        asm volatile("" : "+l"(value));
    }
#endif
    return value;
}

} // namespace keyreduce::detail::cuda
