#pragma once

#include <cstdint>

#include "reduce/portability.hpp"

namespace keyreduce::detail {

/// A half-open range.
struct Range {
    std::int64_t begin;
    std::int64_t end;

    KEYREDUCE_INLINE std::int64_t size() const { return end - begin; }
};

/// Which rows form which group, in CSR form. A view: it owns nothing.
///
/// Group `g` consists of the *entries* `offsets[g]` to `offsets[g + 1]`, and entry `e` stands for
/// row `order[e]`. Within a group, rows ascend.
struct Mapping {
    std::int64_t rows = 0;
    std::int64_t groups = 0;
    /// `groups + 1` values that ascend from 0 to `rows`. A map over one group does not read them.
    /// On the CPU, a run of them stands for those groups alone.
    const std::int64_t* offsets = nullptr;
    /// The row of each entry, or null if the rows already stand in group order.
    const std::int64_t* order = nullptr;
    /// The group of each row. Null exactly when `order` is.
    const std::int64_t* inverse = nullptr;

    KEYREDUCE_INLINE std::int64_t row(std::int64_t entry) const {
        return order != nullptr ? order[entry] : entry;
    }

    KEYREDUCE_INLINE std::int64_t count(std::int64_t group) const {
        return offsets[group + 1] - offsets[group];
    }

    KEYREDUCE_INLINE Range entries() const {
        return offsets != nullptr ? Range{offsets[0], offsets[groups]} : Range{0, rows};
    }

    /// The group that holds `entry`, by counting up from an earlier `group`.
    KEYREDUCE_INLINE std::int64_t group_from(std::int64_t group, std::int64_t entry) const {
        while (group + 1 < groups && offsets[group + 1] <= entry) {
            ++group;
        }
        return group;
    }

    /// The group that holds `entry`, by bisection. Requires `0 <= entry < rows`.
    KEYREDUCE_INLINE std::int64_t group_of_entry(std::int64_t entry) const {
        std::int64_t low = 0;
        std::int64_t high = groups;
        while (high - low > 1) {
            const std::int64_t middle = low + ((high - low) / 2);
            (offsets[middle] <= entry ? low : high) = middle;
        }
        return low;
    }
};

} // namespace keyreduce::detail
