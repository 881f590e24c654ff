#pragma once

// Moves of lanes within and between vectors. Include this header only in files that are compiled
// once per instruction set.

#include <cstdint>
#include <type_traits>
#include <utility>

#include "reduce/cpu/pack.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Returns the pack whose lane `i` is the lane `picks[i]` of `pack`.
template <int lanes>
Pack<float, lanes> permuted(Pack<float, lanes> pack, Pack<std::int32_t, lanes> picks) {
#ifdef __AVX512F__
    return {_mm512_maskz_permutexvar_ps(0xFFFF, __builtin_bit_cast(__m512i, picks.vector),
                                        pack.vector)};
#elif defined(__AVX2__)
    return {_mm256_permutevar8x32_ps(pack.vector, __builtin_bit_cast(__m256i, picks.vector))};
#else
    Pack<float, lanes> result{};
    for (int lane = 0; lane < lanes; ++lane) {
        result.vector[lane] = pack.vector[picks.vector[lane]];
    }
    return result;
#endif
}

/// Returns the first `count` lanes of `pack`. Only x86 can widen a pack, from four floats to a
/// whole vector, whose other lanes are then zero.
template <int count, class T, int lanes> Pack<T, count> resized(Pack<T, lanes> pack) {
    if constexpr (count == lanes) {
        return pack;
    } else if constexpr (count < lanes) {
        return [&]<int... i>(std::integer_sequence<int, i...>) {
            return Pack<T, count>{__builtin_shufflevector(pack.vector, pack.vector, i...)};
        }(std::make_integer_sequence<int, count>());
    } else {
        // GCC would build a wider vector on the stack, and stall when it loads it.
#ifdef __AVX512F__
        return {_mm512_zextps128_ps512(pack.vector)};
#elif defined(__AVX2__)
        return {_mm256_zextps128_ps256(pack.vector)};
#endif
    }
}

/// Returns the sums of the lanes 0 and 1, 2 and 3, and so on, first of `a` and then of `b`.
template <class T, int lanes> Pack<T, lanes> sum_neighbours(Pack<T, lanes> a, Pack<T, lanes> b) {
    return [&]<int... i>(std::integer_sequence<int, i...>) {
        return Pack<T, lanes>{__builtin_shufflevector(a.vector, b.vector, (2 * i)...) +
                              __builtin_shufflevector(a.vector, b.vector, ((2 * i) + 1)...)};
    }(std::make_integer_sequence<int, lanes>());
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
