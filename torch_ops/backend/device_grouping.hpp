#pragma once

// Grouping on a GPU, by the kernel of reduce/cuda/grouping.hpp. The functions take the same
// arguments as the methods of `Backend`.

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail::device_grouping {

/// Scratch memory from torch's allocator. It may be freed before the kernels finish, because the
/// allocator hands freed memory only to later work on the same stream.
class Scratch {
public:
    explicit Scratch(at::Device device) : device_(device) {}

    void* operator()(std::int64_t bytes) const;

private:
    at::Device device_;
    mutable std::vector<at::Tensor> blocks_;
};

/// Groups the rows of `keys`. It waits for the device once, to learn the number of groups.
Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact);

/// Groups the rows of `gradient_keys`. Its one wait for the device also reveals whether a row index
/// is out of range.
Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse, bool compact,
                        std::string_view label);

/// Enqueues the groupings of all tables, and then reads their summaries in one transfer.
std::vector<Grouping> group_together(const at::Tensor& keys, at::IntArrayRef columns,
                                     at::TensorList gradient_keys);

/// Groups rows by their `index`, without waiting for the device. The mapping is therefore never
/// compact: only the device knows whether the index is sorted.
MappingTensors group_index(const at::Tensor& index, std::int64_t groups);

} // namespace keyreduce::detail::device_grouping
