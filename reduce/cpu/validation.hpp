#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace keyreduce::detail::cpu {

/// The position of the first index outside `[0, bound)`, if there is one.
std::optional<std::int64_t> find_outside(std::span<const std::int64_t> indices, std::int64_t bound,
                                         int threads);

/// The position of the first offset that keeps a non-empty `offsets` from starting at 0, never
/// decreasing and ending at `rows`, if there is one.
std::optional<std::int64_t> find_bad_offset(std::span<const std::int64_t> offsets,
                                            std::int64_t rows, int threads);

} // namespace keyreduce::detail::cpu
