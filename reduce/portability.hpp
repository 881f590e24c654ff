#pragma once

/// Marks a function that the kernels of every back end call.
#ifdef __CUDACC__
#define KEYREDUCE_INLINE __host__ __device__ __forceinline__
#else
#define KEYREDUCE_INLINE inline
#endif

/// Marks a CPU kernel, into which everything that it calls is inlined. That compiles in half the
/// time that forcing each callee inline takes.
///
/// It is also a matter of safety. CPU kernels are compiled once per instruction set, and the linker
/// could hand an out-of-line AVX-512 copy of a shared function to every caller.
#define KEYREDUCE_LOOP [[gnu::noinline, gnu::flatten]]

/// Unrolls the next loop that many times on a GPU.
#ifdef __CUDA_ARCH__
#define KEYREDUCE_PRAGMA(text) _Pragma(#text)
#define KEYREDUCE_UNROLL(count) KEYREDUCE_PRAGMA(unroll(count))
#else
#define KEYREDUCE_UNROLL(count)
#endif

namespace keyreduce::detail {

template <class T> KEYREDUCE_INLINE constexpr T lesser(T a, T b) { return b < a ? b : a; }

template <class T> KEYREDUCE_INLINE constexpr T greater(T a, T b) { return a < b ? b : a; }

/// The quotient rounded up, for `a >= 0` and `b > 0`.
template <class T> KEYREDUCE_INLINE constexpr T divide_up(T a, T b) {
    return (a / b) + (a % b != 0 ? 1 : 0);
}

} // namespace keyreduce::detail
