#pragma once

// Checks that a size fits in the memory of the host, before any work is done.

#include <ATen/core/Tensor.h>

#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {

/// The bytes per group that sorting ids into groups takes: an offset and a counter.
inline constexpr double bytes_to_sort = 16;

/// Requires that this process can still allocate `bytes_per_group` for each of `groups`, if `ids`
/// are real and on the CPU. Otherwise the process could be killed long before an allocation fails.
void check_memory(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids,
                  double bytes_per_group = bytes_to_sort);

/// Requires that `ids` could be sorted into `groups` with all of the machine's memory. This suits
/// an object that exists already, and so may hold that memory itself.
void check_stored_size(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids);

} // namespace keyreduce::detail
