#pragma once

#include <type_traits>
#include <utility>

/// Marks a function that the kernels of every back end call.
#ifdef __CUDACC__
#define KEYREDUCE_INLINE __host__ __device__ __forceinline__
#else
#define KEYREDUCE_INLINE inline
#endif

/// Marks a CPU kernel, into which everything that it calls is inlined. That compiles in half the
/// time that forcing each callee inline takes.
///
/// The inlining is also a matter of safety. CPU kernels are compiled once per instruction set. If a
/// shared function stayed out of line, the linker could hand its AVX-512 copy to every caller.
#define KEYREDUCE_LOOP [[gnu::noinline, gnu::flatten]]

#define KEYREDUCE_PRAGMA(text) _Pragma(#text)

/// Unrolls the next loop that many times on a GPU.
#ifdef __CUDA_ARCH__
#define KEYREDUCE_UNROLL(count) KEYREDUCE_PRAGMA(unroll(count))
#else
#define KEYREDUCE_UNROLL(count)
#endif

/// Vectorises the next loop in a CPU kernel. Its iterations must be independent, except as the
/// OpenMP `clauses` declare.
#ifdef KEYREDUCE_ISA_NAME
#define KEYREDUCE_VECTORISE(clauses) KEYREDUCE_PRAGMA(omp simd clauses)
#else
#define KEYREDUCE_VECTORISE(clauses)
#endif

namespace keyreduce::detail {

/// A number that is known at compile time. The conversion of its base exists only on the host.
template <int number> struct StaticIndex : std::integral_constant<int, number> {
    KEYREDUCE_INLINE constexpr operator int() const { return number; } // NOLINT(misc-explicit-*)
};

template <class Visit, int... i>
KEYREDUCE_INLINE void visit_each([[maybe_unused]] Visit visit,
                                 std::integer_sequence<int, i...> /*indices*/) {
    (visit(StaticIndex<i>()), ...);
}

/// Calls `visit(i)` for each `i` below `count`. Each `i` is a compile-time constant, which lets the
/// compiler keep an array that `i` indexes in registers.
template <int count, class Visit> KEYREDUCE_INLINE void unrolled(Visit visit) {
    visit_each(visit, std::make_integer_sequence<int, count>());
}

template <class T> KEYREDUCE_INLINE constexpr T lesser(T a, T b) { return b < a ? b : a; }

template <class T> KEYREDUCE_INLINE constexpr T greater(T a, T b) { return a < b ? b : a; }

/// Returns `a / b` rounded up. Requires `a >= 0` and `b > 0`.
template <class T> KEYREDUCE_INLINE constexpr T ceil_div(T a, T b) {
    return (a / b) + (a % b != 0 ? 1 : 0);
}

} // namespace keyreduce::detail
