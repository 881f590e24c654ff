#pragma once

#include <cstdint>
#include <type_traits>

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

/// Where an engine leaves the result of each group. `finish(total, count)` makes that result from
/// the combined lanes of `count > 0` rows.
template <class Matrix, class Finish, class Value> struct Output {
    Matrix matrix;
    Finish finish;
    /// What a group without rows gets.
    Value empty;

    /// Whether a group without rows keeps what it has instead. Only the CPU asks.
    KEYREDUCE_INLINE bool keeps_empty() const { return false; }

    template <class Pack, class At>
    KEYREDUCE_INLINE void store(std::int64_t group, std::int64_t offset, const At& at,
                                const Pack& total, std::int64_t count) const {
        store_pack(matrix, group, offset, at, finish(total, count));
    }
};

/// Finishes a sum, or a mean.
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
