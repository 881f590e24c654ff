#pragma once

// Copies between rows and the groups whose min or max they attained.

#include <cstdint>

#include "reduce/cpu/scatter/scatter.hpp"

namespace keyreduce::detail::cpu {

/// The winning row of each element of `[batches, groups, width]`, or a negative number if its group
/// has no rows. All arrays are contiguous, and their elements have 2, 4 or 8 bytes.
struct Winners {
    ScatterSizes sizes;
    const std::int64_t* positions = nullptr;
    std::int64_t element_bytes = 0;
};

// The next two functions throw `std::out_of_range` for a position past the last row.

/// Copies each winner from `rows` to `reduced`, and its position to `marked`. An empty group gets
/// zero bits, and the number of rows as its position.
void take_winners(const Winners& winners, const void* rows, void* reduced, std::int64_t* marked,
                  int threads);

/// Copies each element of `reduced` to its winner in `rows`, and fills the rest with zero bits. No
/// two groups may have the same winner.
void place_winners(const Winners& winners, const void* reduced, void* rows, int threads);

} // namespace keyreduce::detail::cpu
