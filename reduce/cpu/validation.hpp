#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "reduce/portability.hpp"

namespace keyreduce::detail::cpu {

[[noreturn]] void throw_out_of_range(std::int64_t index, std::int64_t bound);

/// Returns `index` if it lies in `[0, bound)`, and otherwise throws `std::out_of_range`. Inside a
/// kernel this check overlaps with the wait for memory, so it is cheaper than a separate pass.
KEYREDUCE_INLINE std::int64_t checked(std::int64_t index, std::int64_t bound) {
    if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(bound)) [[unlikely]] {
        throw_out_of_range(index, bound);
    }
    return index;
}

/// Returns whether all `ids`, which are int32 or int64, lie in `[0, bound)`.
template <class Id> bool all_below(std::span<const Id> ids, std::int64_t bound, int threads);

/// Valid offsets start at 0, never decrease, and end at `rows`. Returns the position of the first
/// offset that breaks this rule, if there is one. `offsets` must not be empty.
std::optional<std::int64_t> find_bad_offset(std::span<const std::int64_t> offsets,
                                            std::int64_t rows, int threads);

} // namespace keyreduce::detail::cpu
