#pragma once

// The ops that keyed reductions offer. Each is a row of the table in reduction_table.cpp.

#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "reduce/jobs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {

/// An op. Both of its functions receive `name` as their argument `op`. If they are written in
/// primitives and torch's operators, the op has every order of derivative on every device.
struct Reduction {
    std::string_view name;
    /// Reduces the rows of each group to one row.
    decltype(&segment_reduce) reduce = segment_reduce;
    /// Returns the derivative of a group's result by each of its elements, or one number per row if
    /// that holds for the whole row. Gradient blocks are multiplied by it. Null means that it is 1.
    decltype(&row_weights) weights = row_weights;
    bool takes_integers = false;
    /// Whether a weight of 0 gives 0 even beside an infinite or NaN gradient. Min and max need this
    /// for the rows that did not attain the result.
    bool zero_weight_masks = false;
    /// Whether the engine runs the op as a fold, in fold_kernels.cpp, instead of as a `ReduceJob`.
    bool is_fold = false;
};

/// Returns whether the results of `op` are row numbers. They have no derivatives, and a group
/// without rows gets -1 whatever `empty` is.
inline bool gives_positions(std::string_view op) { return op == "argmin" || op == "argmax"; }

/// Splits a list of ops at its commas. Operators take such a list as one string, because
/// `torch.jit.trace` cannot record a list of strings.
std::vector<std::string_view> split_ops(std::string_view ops);

/// Returns the row of the table that is named `op`. It throws if there is none, or if the op does
/// not take the type of `values`.
const Reduction& reduction_of(std::string_view op, std::string_view function,
                              const at::Tensor& values);

/// Makes the checks of `reduction_of`, and returns the engine's number for `op`. The op must be one
/// that has an `Op`.
Op engine_op(std::string_view op, std::string_view function, const at::Tensor& values);

/// The `dtype` argument of a public function: the type of the result, if the caller chose one.
using ResultType = std::optional<at::ScalarType>;

/// Returns `dtype` if it is given. Otherwise row numbers, and sums and products of integers, are
/// int64. Any other result has the type of the values.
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

/// Reduces `values` by each of `ops`. The statistics of floats share one visit to the rows.
std::vector<at::Tensor> reduce_many(const Named& values, const MappingTensors& mapping,
                                    const std::vector<std::string_view>& ops,
                                    const at::Scalar& empty);

/// Returns the row of "sum", by which gradient blocks without weights are reduced.
const Reduction& unweighted_sum();

} // namespace keyreduce::detail
