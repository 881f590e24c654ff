#pragma once

// The two halves of a keyed reduction, which `by_key`, `reduce` and `Plan` share.

#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/plan.hpp"
#include "torch_ops/checks.hpp"
#include "torch_ops/mapping_tensors.hpp"

namespace keyreduce::detail {

/// A tensor with the name under which the user passed it.
struct Named {
    at::Tensor tensor;
    Argument argument;
};

/// The elements of a list argument.
std::vector<Named> named(at::TensorList tensors, const Argument& argument);

/// The groupings of a block's values and of each of its gradient blocks.
struct BlockGrouping {
    Grouping values;
    std::vector<Grouping> gradients;

    std::vector<at::Tensor> gradient_keys() const;
};

/// Whether a mapping made from `keys` may be compact. A traced program needs fixed ranks.
bool may_be_compact(const at::Tensor& keys);

BlockGrouping group_block(const Named& keys, at::IntArrayRef columns,
                          const Argument& columns_argument,
                          const std::vector<Named>& gradient_keys);

/// Values and gradient blocks that fit each other and the op, all of one type.
class BlockValues {
public:
    BlockValues(const Named& values, std::string_view op, const std::vector<Named>& gradients);

    /// Requires a grouping with the same rows, and at least as many gradient blocks.
    PlanResult reduce(const BlockGrouping& grouping) const;

private:
    at::Tensor values_;
    std::string_view op_;
    std::vector<at::Tensor> gradients_;
};

} // namespace keyreduce::detail
