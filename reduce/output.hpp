#pragma once

#include <cstdint>

#include "reduce/loaders.hpp"
#include "reduce/portability.hpp"

namespace keyreduce::detail {

/// Where an engine leaves the result of each group.
template <class Stored> struct Output {
    Rows<Stored> matrix;
    /// What a group without rows gets.
    Stored empty;

    /// Stores the combined lanes of a group of `count > 0` rows.
    template <class Pack>
    KEYREDUCE_INLINE void store(std::int64_t group, std::int64_t column, Pack result,
                                [[maybe_unused]] std::int64_t count) const {
        result.store(matrix[group] + column);
    }
};

} // namespace keyreduce::detail
