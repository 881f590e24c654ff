#pragma once

// CUDA's bfloat16 conversions, done by the CPU engine's portable ones.

#include "cuda_fp16.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
using __nv_bfloat16 = keyreduce::detail::BFloat16;

inline __nv_bfloat16 __ushort_as_bfloat16(std::uint16_t bits) { return {bits}; }
inline std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
inline float __bfloat162float(__nv_bfloat16 value) {
    return emulation::Narrow::decode(value.bits, value);
}
inline __nv_bfloat16 __float2bfloat16_rn(float value) {
    return {emulation::Narrow::encode(value, __nv_bfloat16{})};
}
// NOLINTEND(bugprone-reserved-identifier)
