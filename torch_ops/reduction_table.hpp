#pragma once

// The ops that keyed reductions offer. Each is a row of the table in reduction_table.cpp.

#include <string_view>

#include <ATen/core/Tensor.h>

#include "reduce/jobs.hpp"
#include "torch_ops/primitives.hpp"

namespace keyreduce::detail {

/// Its functions get its name as their `op`. Written in primitives and torch's operators, they have
/// every derivative on every device.
struct Reduction {
    std::string_view name;
    /// One row per group.
    decltype(&segment_reduce) reduce = segment_reduce;
    /// The derivative of its group's result by each element, or by each row. Null for 1.
    decltype(&row_weights) weights = row_weights;
    bool takes_integers = false;
    /// Whether a weight of 0 cancels even an infinite gradient, as that of a loser must.
    bool gates = false;
};

/// The row of that name, which must be one that takes the type of `values`.
const Reduction& reduction_of(std::string_view op, std::string_view function,
                              const at::Tensor& values);

/// The same for the ops that the engine runs itself.
Op engine_op(std::string_view op, std::string_view function, const at::Tensor& values);

at::ScalarType result_type(const at::Tensor& values, std::string_view op);

} // namespace keyreduce::detail
