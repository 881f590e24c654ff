#pragma once

// A plan as a list of tensors. Version 1 has these positions:
//
//   0                the marker of common/stored_format.hpp
//   1 to 4           the reduced keys of the values, and their mapping's offsets, order and inverse
//   each further 5   the same four for one gradient block, and then column 0 of its input keys
//
// Version 2 is an *open* plan, which does not know its number of rows. `Plan::from_offsets` makes
// one where it cannot read the last offset. It has the same positions, but its compact mapping has
// 0 rows, and takes their number from the values of each call. All other plans are stored as
// version 1, so that earlier releases can read them.

#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/keyed/keyed.hpp"

namespace keyreduce::detail {

/// Returns the list of tensors for `grouping`, which must have its `value_rows`.
std::vector<at::Tensor> store_plan(const BlockGrouping& grouping, bool open = false);

/// Returns whether `tensors` start with the marker of an open plan.
bool is_open_plan(at::TensorList tensors);

/// Reads a stored plan, and checks its version and all metadata. The contents of the tensors are
/// checked whenever a kernel reads them. An open plan is read as one of `rows` rows.
BlockGrouping load_plan(at::TensorList tensors, const c10::SymInt& rows = 0);

struct PlanAccess {
    /// Returns the plan that an operator was given. Unlike `Plan::from_tensors`, this does not read
    /// the plan's rows. Each method checks what it uses.
    static Plan wrap(at::TensorList tensors) { return Plan(tensors.vec()); }
};

} // namespace keyreduce::detail
