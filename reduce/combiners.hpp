#pragma once

// A combiner tells an engine how to merge two partial results. It has
//
//   Carry<Value>      the type in which blocks of at most `max_block_rows` rows are merged
//   identity<Value>() the result of no rows
//   combine(a, b)     on packs of either type

#include <cstdint>
#include <limits>
#include <type_traits>

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"

namespace keyreduce::detail {

/// The most rows that one accumulator of type `Value` takes. In float32, that many roundings stay
/// within 1e-5 relative.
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

/// Reverses the order of values, or leaves it, exactly. A min is a max between two mirrors, so the
/// two share their kernels.
template <class Value> struct ReverseOrder {
    /// A factor of -1 or 1. For integers, the bits to flip.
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
