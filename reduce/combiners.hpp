#pragma once

// A combiner tells an engine how to merge two partial results. It has
//
//   Carry<Value>      the type in which blocks of at most `max_block_rows` rows are merged
//   identity<Value>() the result of no rows
//   combine(a, b)     on packs of either type

#include <cstdint>
#include <type_traits>

#include "reduce/portability.hpp"

namespace keyreduce::detail {

/// The most rows that one accumulator of type `Value` takes. In float32, that many roundings stay
/// within 1e-5 relative.
inline constexpr std::int64_t max_block_rows = 128;

struct Sum {
    template <class Value>
    using Carry = std::conditional_t<std::is_floating_point_v<Value>, double, Value>;

    template <class Value> KEYREDUCE_INLINE static Value identity() { return 0; }

    template <class Pack> KEYREDUCE_INLINE static Pack combine(Pack a, Pack b) { return a + b; }
};

} // namespace keyreduce::detail
