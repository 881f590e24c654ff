#pragma once

// A combiner tells an engine how to merge two partial results. An engine first combines blocks of
// at most `max_block_rows` rows, and then merges the results of the blocks in a *carry*. Every
// combiner provides:
//
//   Carry<Value>       The type of the carry, which can be wider than `Value`.
//   identity<Value>()  The result of no rows.
//   combine(a, b)      Merges two packs of `Value`, or two packs of the carry's type.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"

namespace keyreduce::detail {

/// The greatest number of rows that one accumulator of type `Value` takes. In float32, the relative
/// error of that many roundings stays within 1e-5.
inline constexpr std::int64_t max_block_rows = 128;

struct Sum {
    template <class Value>
    using Carry = std::conditional_t<std::is_floating_point_v<Value>, double, Value>;

    template <class Value> KEYREDUCE_INLINE static Value identity() { return 0; }

    template <class Pack> KEYREDUCE_INLINE static Pack combine(const Pack& a, const Pack& b) {
        return a + b;
    }
};

template <class T>
inline constexpr T least_value = std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity()
                                                             : std::numeric_limits<T>::lowest();

struct Max {
    template <class Value> using Carry = Value;

    template <class Value> KEYREDUCE_INLINE static Value identity() { return least_value<Value>; }

    template <class Pack> KEYREDUCE_INLINE static Pack combine(const Pack& a, const Pack& b) {
        return maximum(a, b);
    }
};

/// Reverses the order of values without rounding, or leaves them as they are. Since min(x) =
/// reverse(max(reverse(x))), min and max can share their kernels.
template <class Value> struct ReverseOrder {
    /// Floats are multiplied by this, which is -1 or 1. Integers are XORed with it, which is -1 or
    /// 0, because negating the least integer would overflow.
    Value sign;

    KEYREDUCE_INLINE explicit ReverseOrder(bool reverses)
        : sign(static_cast<Value>(reverses ? -1 : (std::is_integral_v<Value> ? 0 : 1))) {}

    template <class Pack>
    KEYREDUCE_INLINE Pack operator()(const Pack& pack, std::int64_t /*count*/ = 1) const {
        if constexpr (std::is_integral_v<Value>) {
            return pack ^ Pack::all(sign);
        } else {
            return pack * Pack::all(sign);
        }
    }
};

} // namespace keyreduce::detail
