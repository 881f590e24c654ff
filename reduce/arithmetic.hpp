#pragma once

// Arithmetic on packs, written once for all back ends. A pack is a back end's short vector, and has
//
//   Value                       the type of its lanes
//   all(value)                  the pack with that value in every lane
//   load(row, at), store(row, at)   converting accesses. Only the pack knows what `at` means
//   as<To>(), sqrt()            a conversion, and the square root
//   zip(function, packs...)     lane by lane. The function gets numbers, or the compiler's vectors
//
// Kernels do not declare packs `const`: GCC 12 would keep them in memory instead of registers.

#include <type_traits>

#include "reduce/portability.hpp"

namespace keyreduce::detail {

template <class T>
concept IsPack = requires(typename T::Value value) { T::all(value); };

template <IsPack P> KEYREDUCE_INLINE P operator+(const P& a, const P& b) {
    return P::zip([](auto x, auto y) { return x + y; }, a, b);
}

template <IsPack P> KEYREDUCE_INLINE P operator-(const P& a, const P& b) {
    return P::zip([](auto x, auto y) { return x - y; }, a, b);
}

template <IsPack P> KEYREDUCE_INLINE P operator*(const P& a, const P& b) {
    return P::zip([](auto x, auto y) { return x * y; }, a, b);
}

template <IsPack P> KEYREDUCE_INLINE P operator/(const P& a, const P& b) {
    return P::zip([](auto x, auto y) { return x / y; }, a, b);
}

template <IsPack P> KEYREDUCE_INLINE P operator^(const P& a, const P& b) {
    return P::zip([](auto x, auto y) { return x ^ y; }, a, b);
}

/// The greater of each pair of lanes, or NaN if either is.
template <IsPack P> KEYREDUCE_INLINE P maximum(const P& a, const P& b) {
    return P::zip(
        [](auto x, auto y) {
            const auto unless_x_is_nan = x > y ? x : y;
            const auto x_is_nan = x != x; // NOLINT(misc-redundant-expression)
            if constexpr (std::is_arithmetic_v<decltype(x)>) {
                return x_is_nan ? x : unless_x_is_nan;
            } else {
                // All ones are a NaN. With a second choice, GCC would not use the max instruction.
                using Bits = std::remove_const_t<decltype(x_is_nan)>;
                return reinterpret_cast<decltype(x)>(reinterpret_cast<Bits>(unless_x_is_nan) |
                                                     x_is_nan);
            }
        },
        a, b);
}

/// `value`, but 0 where `mask` is, even in place of an infinity or NaN.
template <IsPack P> KEYREDUCE_INLINE P unless_zero(const P& mask, const P& value) {
    return P::zip([](auto g, auto x) { return g != decltype(g){} ? x : decltype(x){}; }, mask,
                  value);
}

/// `value` where `candidate` won the min or max whose result is `extremum`, and else 0. A NaN wins.
template <IsPack P>
KEYREDUCE_INLINE P if_winner(const P& candidate, const P& extremum, const P& value) {
    return P::zip(
        [](auto e, auto b, auto x) {
            // NOLINTNEXTLINE(misc-redundant-expression)
            return ((e == b) | (e != e)) ? x : decltype(x){};
        },
        candidate, extremum, value);
}

} // namespace keyreduce::detail
