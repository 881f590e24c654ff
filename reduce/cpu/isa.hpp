#pragma once

// Which loops an instruction set leaves out, to shorten the build. Include this header only in
// files that are compiled once per instruction set.

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Whether this is the x86 baseline. Only processors without AVX2 run it, so it has only the loops
/// that it needs to be right.
#ifdef KEYREDUCE_FEW_LOOPS
inline constexpr bool few_loops = true;
#else
inline constexpr bool few_loops = false;
#endif

/// Whether this is AVX-512. For a loop that cannot fill its vectors, it calls that of AVX2, which
/// would be the same code.
#ifdef __AVX512F__
inline constexpr bool borrows_from_avx2 = true;
#else
inline constexpr bool borrows_from_avx2 = false;
#endif

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
