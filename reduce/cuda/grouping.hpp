#pragma once

// Groups rows by their keys on a GPU, under the rules of kernels.hpp.
//
// The host cannot know whether the keys are sorted, or how many bits they need, without waiting for
// the device. One kernel therefore does all the work, and decides both by itself. It sorts nothing
// if the keys are in order, and otherwise only the bits in which they can differ.

#include <cstdint>

#include "reduce/cuda/kernels.hpp"

namespace keyreduce::detail::cuda {

/// A table of int32 or int64 keys, with any strides.
struct KeyColumns {
    const void* data = nullptr;
    bool is_int32 = false;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t row_stride = 0;
    std::int64_t column_stride = 0;
    /// If this is not null, column 0 holds positions in this list, which has `renumbered > 0`
    /// entries. The entry at that position is the key.
    const std::int64_t* renumbering = nullptr;
    std::int64_t renumbered = 0;
};

/// What the host needs to know about a grouping, in one transfer.
struct GroupingSummary {
    std::int64_t groups;
    /// Each of these two is 0 or 1.
    std::int64_t is_unsorted;
    std::int64_t has_bad_position;
};

/// The arrays that a grouping writes. `order` and `inverse` are those of a `Mapping`.
struct GroupingArrays {
    std::int64_t* offsets;
    std::int64_t* order;
    std::int64_t* inverse;
};

/// Groups the rows by a single column that holds the number of each row's group. A number outside
/// `[0, groups)` raises a device-side assertion.
void group_index(const KeyColumns& index, std::int64_t groups, const GroupingArrays& out,
                 Stream stream, AllocateScratch allocate);

/// Groups `keys.rows > 0` rows by all columns, in ascending order of the keys. `out.offsets` needs
/// room for a group per row.
void group_keys(const KeyColumns& keys, const GroupingArrays& out, GroupingSummary* summary,
                Stream stream, AllocateScratch allocate);

/// Copies the offsets that `group_keys` has `found`, and the key of each of the `groups`, into
/// dense arrays of the right size. `distinct` has the type of the keys.
void collect_groups(const KeyColumns& keys, const GroupingArrays& found, std::int64_t groups,
                    std::int64_t* offsets, void* distinct, Stream stream);

} // namespace keyreduce::detail::cuda
