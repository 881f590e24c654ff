#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "reduce/portability.hpp"

namespace keyreduce::detail::cpu {

[[noreturn]] void throw_out_of_range(std::int64_t index, std::int64_t bound);

/// `index`, if it lies in `[0, bound)`. Otherwise this throws `std::out_of_range`. In a kernel the
/// check hides behind the wait for memory, where a pass of its own would not.
KEYREDUCE_INLINE std::int64_t checked(std::int64_t index, std::int64_t bound) {
    if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(bound)) [[unlikely]] {
        throw_out_of_range(index, bound);
    }
    return index;
}

/// Whether all `ids`, which are int32 or int64, lie in `[0, bound)`.
template <class Id> bool all_below(std::span<const Id> ids, std::int64_t bound, int threads);

/// The position of the first offset that keeps a non-empty `offsets` from starting at 0, never
/// decreasing and ending at `rows`, if there is one.
std::optional<std::int64_t> find_bad_offset(std::span<const std::int64_t> offsets,
                                            std::int64_t rows, int threads);

} // namespace keyreduce::detail::cpu
