#pragma once

// The ops that keyed reductions offer. Each is a row of the table in reduction_table.cpp.

#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>

#include "reduce/jobs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/primitives.hpp"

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
    bool zero_weight_masks = false;
};

/// The row of that name, which must be one that takes the type of `values`.
const Reduction& reduction_of(std::string_view op, std::string_view function,
                              const at::Tensor& values);

/// The same for the ops that the engine runs itself.
Op engine_op(std::string_view op, std::string_view function, const at::Tensor& values);

/// The `dtype` argument of a public function: the type of the result, if the caller chose one.
using ResultType = std::optional<at::ScalarType>;

at::ScalarType result_type(const at::Tensor& values, std::string_view op, ResultType dtype = {});

/// Returns whether the engine converts `values` to `type` as it reads them, so that no copy is
/// made.
bool is_widened_on_load(const at::Tensor& values, std::string_view op, at::ScalarType type);

/// Checks `dtype`, and returns the values that `reduce_as` should get. As in `torch.sum`, they are
/// converted to `dtype` before they are reduced, which is done here unless the engine does it.
at::Tensor converted_for(const Named& values, std::string_view op, ResultType dtype);

/// Reduces what `converted_for` returned into one row per group, of the type `dtype` if given.
at::Tensor reduce_as(const Reduction& reduction, const at::Tensor& values,
                     const MappingTensors& mapping, const at::Scalar& empty, ResultType dtype);

/// The row of "sum", by which gradient blocks without weights are reduced.
const Reduction& unweighted_sum();

} // namespace keyreduce::detail
