#pragma once

#include <cstdint>
#include <type_traits>

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

/// Says where and how an engine stores the result of each group. `finish(total, count)` computes
/// that result from the combined lanes of the group's `count > 0` rows.
template <class Matrix, class Finish, class Value> struct Output {
    Matrix matrix;
    Finish finish;
    /// The value that fills the output row of a group without rows.
    Value empty;

    /// Returns whether the output row of an empty group is left untouched. Only the CPU asks.
    KEYREDUCE_INLINE bool keeps_empty() const { return false; }

    template <class Pack, class At>
    KEYREDUCE_INLINE void store(std::int64_t group, std::int64_t offset, const At& at,
                                const Pack& total, std::int64_t count) const {
        store_pack(matrix, group, offset, at, finish(total, count));
    }
};

/// Finishes a sum by leaving it as it is, or a mean by dividing by the count.
struct Average {
    bool divides;

    template <class Pack>
    KEYREDUCE_INLINE Pack operator()(const Pack& total, std::int64_t count) const {
        using Value = typename Pack::Value;
        if constexpr (std::is_floating_point_v<Value>) {
            if (divides) [[unlikely]] {
                return total / Pack::all(static_cast<Value>(count));
            }
        }
        return total;
    }
};

} // namespace keyreduce::detail
