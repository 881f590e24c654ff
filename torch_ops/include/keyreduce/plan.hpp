#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"

namespace keyreduce {

namespace detail {
struct PlanAccess;
} // namespace detail

/// What `Plan::reduce` returns. The keys that go with it are the plan's.
struct PlanResult {
    /// The reduced values, of the shape `[groups, ...]`.
    at::Tensor values;
    /// One reduced gradient block per input block.
    std::vector<at::Tensor> gradients;
};

/// The grouping of `by_key`, done once for many reductions. Copies share their tensors.
class KEYREDUCE_API Plan {
public:
    /// Groups the keys. The arguments are as for `by_key`, and the plan keeps no reference to them.
    Plan(const at::Tensor& keys, at::IntArrayRef columns, at::TensorList gradient_keys = {});

    /// Groups rows as `by_index` does. The plan keeps groups without rows, and its keys are the
    /// int64 numbers from 0 to `num_groups - 1`. No size depends on the data.
    static Plan from_index(const at::Tensor& index, c10::SymInt num_groups);

    /// Does the same for the groups of `by_offsets`. `num_rows` is the last offset. On a GPU or in
    /// a trace, `broadcast` and `inverse` have to read it from the data unless it is given.
    static Plan from_offsets(const at::Tensor& offsets, std::optional<c10::SymInt> num_rows = {});

    /// Restores a plan from the result of `tensors()`, in this release or an earlier one.
    static Plan from_tensors(at::TensorList tensors);

    /// Returns the plan as a list of tensors, for saving. Their layout is private and has a
    /// version.
    const std::vector<at::Tensor>& tensors() const { return tensors_; }

    /// Returns the same plan on `device`. `non_blocking` is as for a tensor.
    Plan to(at::Device device, bool non_blocking = false) const;

    /// Reduces `values`, and either no gradient blocks or one per gradient key table of the plan.
    /// `dtype` is as for `by_key`. A group without rows gets `empty`.
    PlanResult reduce(const at::Tensor& values, std::string_view op = "sum",
                      at::TensorList gradients = {}, std::optional<at::ScalarType> dtype = {},
                      const at::Scalar& empty = 0) const;

    /// Returns the reduced values for each of `ops`. For floats, one visit to the rows serves all
    /// of "sum", "mean", "var", "std", "min" and "max", and so does one in the backward pass.
    std::vector<at::Tensor> reduce_many(const at::Tensor& values,
                                        const std::vector<std::string_view>& ops,
                                        const at::Scalar& empty = 0) const;

    /// Returns the softmax of each row within its group, column by column, or its logarithm. Where
    /// a whole group is minus infinity, the softmax is 0.
    at::Tensor softmax(const at::Tensor& values, bool log = false) const;

    /// Gives each input row a copy of its group's row of `reduced`, which may have any type.
    at::Tensor broadcast(const at::Tensor& reduced) const;

    // These four return tensors of their own, so an edit does not reach the plan.

    /// `[groups, kept columns]`: the keys of the reduced values.
    at::Tensor keys() const;
    /// The key tables of the reduced gradient blocks.
    std::vector<at::Tensor> gradient_keys() const;
    /// `[groups]`, int64: the number of rows in each group.
    at::Tensor counts() const;
    /// `[rows]`, int64: the group of each row.
    at::Tensor inverse() const;

private:
    friend struct detail::PlanAccess;

    explicit Plan(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}

    std::vector<at::Tensor> tensors_;
};

} // namespace keyreduce
