#pragma once

// The two halves of a keyed reduction, which `by_key`, `reduce`, `Block` and `Plan` share.

#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/plan.hpp"
#include "keyreduce/reductions.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/mapping_tensors.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail {

/// The elements of a list argument.
std::vector<Named> named(at::TensorList tensors, const Argument& argument);

/// The groupings of a block's values and of each of its gradient blocks.
struct BlockGrouping {
    Grouping values;
    std::vector<Grouping> gradients;
    /// Per gradient block: the row of the values that each of its rows belongs to.
    std::vector<at::Tensor> value_rows;

    std::vector<at::Tensor> gradient_keys() const;
};

/// Without `weighted`, the result has no `value_rows` and serves only sums.
BlockGrouping group_block(const Named& keys, at::IntArrayRef columns,
                          const Argument& columns_argument, const std::vector<Named>& gradient_keys,
                          bool weighted);

/// Values and gradient blocks that fit each other and the op, all of one type.
class BlockValues {
public:
    BlockValues(const Named& values, std::string_view op, const std::vector<Named>& gradients,
                ResultType dtype);

    /// Whether the rows of gradient blocks have other weights than 1.
    bool weighted() const { return reduction_->weights != nullptr; }

    /// Requires a grouping with the same rows, and at least as many gradient blocks.
    PlanResult reduce(const BlockGrouping& grouping) const;

private:
    /// What each row of the values contributes to the derivative of its group, as `[rows, 1, n]`.
    at::Tensor weights(const MappingTensors& mapping) const;

    at::Tensor values_;
    const Reduction* reduction_ = nullptr;
    std::vector<at::Tensor> gradients_;
    ResultType dtype_;
};

/// Requires one row of `keys` per row of `data`, on a device that can serve it.
void check_keys_of(const Named& keys, const Named& data);

/// Both halves. Requires one key table per gradient block.
KeyedResult reduce_block(const Named& values, const Named& keys, at::IntArrayRef columns,
                         const Argument& columns_argument, std::string_view op,
                         const std::vector<Named>& gradients,
                         const std::vector<Named>& gradient_keys, ResultType dtype = {});

} // namespace keyreduce::detail
