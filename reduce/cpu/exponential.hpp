#pragma once

// Vector functions for folds, chiefly exp and log. Include this header only in files that are
// compiled once per instruction set.

#include <cstdint>
#include <numbers>
#include <type_traits>

#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/tiles.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Converts floats to double. GCC would do that one half of a vector at a time.
template <int lanes> KEYREDUCE_INLINE Pack<double, lanes> widened(Pack<float, lanes> x) {
#ifdef __AVX512F__
    if constexpr (lanes == 8) {
        return {_mm512_maskz_cvtps_pd(0xFF, x.vector)};
    }
#endif
#ifdef __AVX2__
    if constexpr (lanes == 4) {
        return {_mm256_cvtps_pd(x.vector)};
    }
#endif
    return x.template as<double>();
}

/// Returns `Σ r^i / i!`, summed over `from <= i <= to`, divided by `r^from`. The terms after `to`
/// are given as `rest`, divided by `r^(to + 1)`.
template <int from, int to, class P> KEYREDUCE_INLINE P taylor_terms(P r, P rest) {
    constexpr double factorial = [] {
        double product = 1;
        for (int i = 2; i <= to; ++i) {
            product *= i;
        }
        return product;
    }();
    P sum = rest.fma(r, P::all(static_cast<P::Value>(1 / factorial)));
    if constexpr (from == to) {
        return sum;
    } else {
        return taylor_terms<from, to - 1>(r, sum);
    }
}

/// Returns exp(x) for x <= 88, or NaN for NaN. A result below the least normal number becomes 0.
/// The error is a few roundings of float64 if `precise` is true, and otherwise of float32.
///
/// With the integer k that is nearest to x / log(2), exp(x) = 2^k exp(r), where |r| <= log(2) / 2.
template <class T, int lanes>
KEYREDUCE_INLINE Pack<T, lanes> exponential(Pack<T, lanes> x, bool precise) {
    using P = Pack<T, lanes>;
    constexpr bool is_float = std::is_same_v<T, float>;
    using Bits = Vector<std::conditional_t<is_float, std::uint32_t, std::uint64_t>, lanes>;
    constexpr unsigned fraction_bits = is_float ? 23 : 52;
    // Adding this rounds to an integer k, and leaves the biased exponent of 2^k in the lowest bits.
    constexpr T rounder = is_float ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
    // log(2) is split so that k times the first part is exact.
    constexpr T log2_high = is_float ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    constexpr T log2_low = is_float ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
    constexpr T least_argument = is_float ? -87.3 : -708.3;

    P rounded = x.fma(P::all(std::numbers::log2e_v<T>), P::all(rounder));
    P k = rounded - P::all(rounder);
    P r = k.fma(P::all(-log2_low), k.fma(P::all(-log2_high), x));
    P rest = P::all(static_cast<T>(1.0 / 5040));
    if (precise) {
        rest = taylor_terms<7, 12>(r, P::all(static_cast<T>(1.0 / 6227020800)));
    }
    P power{__builtin_bit_cast(Vector<T, lanes>, __builtin_bit_cast(Bits, rounded.vector)
                                                     << fraction_bits)};
    P result = taylor_terms<0, 6>(r, rest) * power;
    return {x.vector < least_argument ? Vector<T, lanes>{} : result.vector};
}

/// Returns log(x) for a positive normal number, or NaN for NaN.
///
/// With x = 2^k m and 1/√2 <= m < √2, log(x) = k log(2) + 2 atanh(z), where z = (m - 1) / (m + 1).
template <int lanes> KEYREDUCE_INLINE Pack<double, lanes> logarithm(Pack<double, lanes> x) {
    using P = Pack<double, lanes>;
    using Bits = Vector<std::uint64_t, lanes>;
    const auto from_bits = [](Bits bits) {
        return P{__builtin_bit_cast(Vector<double, lanes>, bits)};
    };
    // The exponent of √2 x is k + 1023. In the lowest bits of 2^52, it reads as a double.
    const Bits exponent = __builtin_bit_cast(Bits, x.vector * std::numbers::sqrt2) >> 52U;
    P k = from_bits(exponent | __builtin_bit_cast(std::uint64_t, 0x1p52)) - P::all(0x1p52 + 1023);
    P m = x * from_bits((2046U - exponent) << 52U);
    P z = (m - P::all(1)) / (m + P::all(1));
    P series = P::all(0);
    unrolled<11>([&](auto i) { series = series.fma(z * z, P::all(2.0 / (21 - (2 * i)))); });
    return k.fma(P::all(std::numbers::ln2), z * series);
}

// Folds call the next three functions, as reduce/folds/fold.hpp describes.

template <class Tile> using Doubles = RegisterTile<double, Tile>;

template <class Tile>
KEYREDUCE_INLINE Doubles<Tile> multiply_add(const Doubles<Tile>& a, const Doubles<Tile>& b,
                                            const Doubles<Tile>& c) {
    return Doubles<Tile>::from([&](auto i) { return a.parts[i].fma(b.parts[i], c.parts[i]); });
}

template <class Tile>
KEYREDUCE_INLINE Doubles<Tile> exponential(const Doubles<Tile>& x, bool precise) {
    return Doubles<Tile>::from([&](auto i) { return exponential(x.parts[i], precise); });
}

template <class Tile> KEYREDUCE_INLINE Doubles<Tile> logarithm(const Doubles<Tile>& x) {
    return Doubles<Tile>::from([&](auto i) { return logarithm(x.parts[i]); });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
