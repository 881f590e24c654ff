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

/// An array of int32 or int64, or null. A graph keeps its ids in int32 where they fit.
struct IdArray {
    const void* data = nullptr;
    bool is_int32 = false;

    /// Calls `body` with a typed pointer to the ids.
    template <class Body> KEYREDUCE_INLINE auto with_pointer(Body body) const {
        return is_int32 ? body(static_cast<const std::int32_t*>(data))
                        : body(static_cast<const std::int64_t*>(data));
    }

    KEYREDUCE_INLINE std::int64_t operator[](std::int64_t i) const {
        return is_int32 ? static_cast<const std::int32_t*>(data)[i]
                        : static_cast<const std::int64_t*>(data)[i];
    }
};

/// Says which rows form which group, in CSR form. It does not own its arrays.
///
/// Group `g` consists of the *entries* from `offsets[g]` up to `offsets[g + 1]`, and entry `e`
/// stands for row `order[e]`. The rows of a group are in ascending order. A mapping is *compact* if
/// its rows are already sorted by group, so that it needs no `order`.
struct Mapping {
    std::int64_t rows = 0;
    std::int64_t groups = 0;
    /// The `groups + 1` offsets ascend from 0 to `rows`. An engine's `map` does not read them if
    /// there is only one group. The CPU also accepts a slice of longer offsets, and then visits
    /// only the entries of the groups in that slice.
    const std::int64_t* offsets = nullptr;
    /// The row of each entry, or null if the mapping is compact.
    const std::int64_t* order = nullptr;
    /// The group of each row. This is null exactly when `order` is null.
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

    /// Returns the group that holds `entry`, by a linear search that starts at `group`.
    KEYREDUCE_INLINE std::int64_t group_from(std::int64_t group, std::int64_t entry) const {
        while (group + 1 < groups && offsets[group + 1] <= entry) {
            ++group;
        }
        return group;
    }

    /// Returns the group that holds `entry`, by bisection. Requires `0 <= entry < rows`.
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
