#pragma once

// Arithmetic on packs, written once for all back ends. A *pack* is a back end's short vector, and
// its elements are its *lanes*. Every pack type provides:
//
//   Value                    The type of its lanes.
//   all(value)               Makes a pack with that value in every lane.
//   load(row, at)            Reads lanes from a row, and converts them to `Value`.
//   store(row, at)           Converts and writes them. Each pack type has its own kind of `at`.
//   as<To>()                 Converts each lane.
//   sqrt()                   Takes the square root of each lane.
//   zip(function, packs...)  Applies a function lane by lane. The function must accept both
//                            numbers and the compiler's vector types.
//
// Kernels do not declare packs `const`, because GCC 12 would then keep them in memory instead of in
// registers.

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

/// Returns the greater of each pair of lanes, or NaN if either lane is NaN.
template <IsPack P> KEYREDUCE_INLINE P maximum(const P& a, const P& b) {
    return P::zip(
        [](auto x, auto y) {
            const auto unless_x_is_nan = x > y ? x : y;
            const auto x_is_nan = x != x; // NOLINT(misc-redundant-expression)
            if constexpr (std::is_arithmetic_v<decltype(x)>) {
                return x_is_nan ? x : unless_x_is_nan;
            } else {
                // Setting all bits makes a NaN. With a second conditional instead, GCC would not
                // use the max instruction.
                using Bits = std::remove_const_t<decltype(x_is_nan)>;
                return reinterpret_cast<decltype(x)>(reinterpret_cast<Bits>(unless_x_is_nan) |
                                                     x_is_nan);
            }
        },
        a, b);
}

/// Returns `value`, with 0 in the lanes where `mask` is 0. Unlike a multiplication, this also
/// clears an infinity or a NaN.
template <IsPack P> KEYREDUCE_INLINE P unless_zero(const P& mask, const P& value) {
    return P::zip([](auto g, auto x) { return g != decltype(g){} ? x : decltype(x){}; }, mask,
                  value);
}

/// Returns `value` in the lanes where `candidate` attained the min or max `extremum`, and 0 in the
/// others. A NaN always counts as having attained it, because a NaN propagates to the result.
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
