#pragma once

// Finds the group of a row without searching all offsets for each row.

#include <cstdint>

#include "reduce/cuda/kernels.hpp"
#include "reduce/cuda/launch.cuh"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cuda {

/// Describes the groups of 32 consecutive rows of a compact mapping.
struct alignas(16) RowSpan {
    static constexpr int rows = 32;
    static constexpr std::uint32_t has_empty_groups = 1;

    /// The group of the first row.
    std::int64_t group;
    /// Bit i > 0 says whether a group starts at row i. Bit 0 is `has_empty_groups`, in which case
    /// the other bits are not enough.
    std::uint32_t starts;
};

/// Gives the group of each row of a mapping. A compact mapping has no `inverse`, so a kernel first
/// describes its rows by `RowSpan`s, which take a sixteenth of that memory.
class RowGroups {
public:
    /// Enqueues that kernel, unless the groups are so few that a search costs less than a launch.
    RowGroups(const Mapping& mapping, Stream stream, AllocateScratch allocate);

    __device__ std::int64_t of(std::int64_t row) const {
        if (inverse_ != nullptr) {
            return inverse_[row];
        }
        if (spans_ == nullptr) {
            return search(row, 0, groups_);
        }
        const RowSpan* const span = spans_ + (static_cast<std::uint64_t>(row) / RowSpan::rows);
        const auto [group, starts] = *span;
        if ((starts & RowSpan::has_empty_groups) != 0) {
            return search(row, group, span[1].group + 1);
        }
        return group + __popc(starts << (RowSpan::rows - 1 - (row & (RowSpan::rows - 1))));
    }

private:
    /// Returns the group of `row`, which must be one of those from `first` up to `end`.
    __device__ std::int64_t search(std::int64_t row, std::int64_t first, std::int64_t end) const {
        return first + Mapping{0, end - first, offsets_ + first}.group_of_entry(row);
    }

    std::int64_t groups_;
    const std::int64_t* offsets_;
    const std::int64_t* inverse_;
    /// One more span follows those of the rows. It holds the group of the last row.
    RowSpan* spans_ = nullptr;
};

} // namespace keyreduce::detail::cuda
