#pragma once

// A keyed reduction has two halves: grouping the keys, and reducing the values. `by_key`, `reduce`
// and `Block` do both at once, and a `Plan` stores the result of the first.

#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/plan.hpp"
#include "keyreduce/reductions.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/mapping_tensors.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail {

/// Pairs each tensor of a list argument with its name, such as "gradients[1]".
std::vector<Named> named(at::TensorList tensors, const Argument& argument);

/// The groupings of a block's values and of each of its gradient blocks.
struct BlockGrouping {
    Grouping values;
    std::vector<Grouping> gradients;
    /// For each gradient block, the row of the values that each of its rows belongs to.
    std::vector<at::Tensor> value_rows;

    std::vector<at::Tensor> gradient_keys() const;
};

/// Groups the keys of a block and of its gradient blocks. Unless `weighted` is true, the result has
/// no `value_rows`, and can be used only for sums.
BlockGrouping group_block(const Named& keys, at::IntArrayRef columns,
                          const Argument& columns_argument, const std::vector<Named>& gradient_keys,
                          bool weighted);

/// Values and gradient blocks that fit each other and the op, all of one type.
class BlockValues {
public:
    BlockValues(const Named& values, std::string_view op, const std::vector<Named>& gradients,
                ResultType dtype);

    /// Returns whether the op multiplies the rows of gradient blocks by weights. Only a sum does
    /// not.
    bool weighted() const { return reduction_->weights != nullptr; }

    /// Reduces the values and the gradient blocks. `grouping` must have the same numbers of rows,
    /// and at least as many gradient blocks. A group without rows gets `empty`.
    PlanResult reduce(const BlockGrouping& grouping, const at::Scalar& empty = 0) const;

    /// Returns the type of the reduced values.
    at::ScalarType type() const { return result_type(values_, reduction_->name, dtype_); }

private:
    /// Returns the derivative of each group's result by each of its rows, as
    /// `[rows, 1, width or 1]`.
    at::Tensor weights(const MappingTensors& mapping) const;

    at::Tensor values_;
    const Reduction* reduction_ = nullptr;
    std::vector<at::Tensor> gradients_;
    ResultType dtype_;
};

/// Requires one row of `keys` per row of `data`, on the CPU or on the device of `data`.
void check_keys_of(const Named& keys, const Named& data);

/// Groups a block and reduces it. The caller must pass one key table per gradient block.
KeyedResult reduce_block(const Named& values, const Named& keys, at::IntArrayRef columns,
                         const Argument& columns_argument, std::string_view op,
                         const std::vector<Named>& gradients,
                         const std::vector<Named>& gradient_keys, ResultType dtype = {});

} // namespace keyreduce::detail
