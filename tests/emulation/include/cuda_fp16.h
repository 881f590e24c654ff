#pragma once

// CUDA's float16 conversions, done by the CPU engine's portable ones.

#include "reduce/cpu/pack.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
namespace emulation {
using Narrow = keyreduce::detail::cpu::KEYREDUCE_ISA::Narrow<1>;
}
using __half = keyreduce::detail::Float16;

inline __half __ushort_as_half(std::uint16_t bits) { return {bits}; }
inline std::uint16_t __half_as_ushort(__half value) { return value.bits; }
inline float __half2float(__half value) { return emulation::Narrow::decode(value.bits, value); }
inline __half __float2half_rn(float value) { return {emulation::Narrow::encode(value, __half{})}; }
// NOLINTEND(bugprone-reserved-identifier)
