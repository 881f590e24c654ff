#include "torch_ops/plan_format.hpp"

namespace keyreduce::detail {
namespace {

/// Tells a plan from the other things that are stored as lists of tensors.
constexpr std::int64_t plan_kind = 1;
constexpr std::int64_t plan_version = 1;
constexpr std::size_t tensors_per_grouping = 4;
constexpr Argument stored{"Plan", "tensors"};

void append(std::vector<at::Tensor>& tensors, const Grouping& grouping) {
    const auto& [offsets, order, inverse] = grouping.mapping;
    tensors.insert(tensors.end(), {grouping.keys, offsets, order, inverse});
}

Grouping grouping_at(at::TensorList tensors, std::size_t first) {
    Grouping grouping{tensors[first], {tensors[first + 1], tensors[first + 2], tensors[first + 3]}};
    const at::Tensor& keys = grouping.keys;
    TORCH_CHECK_VALUE(
        grouping.mapping.well_formed() && keys.defined() && keys.dim() == 2 &&
            (keys.scalar_type() == at::kInt || keys.scalar_type() == at::kLong) &&
            same_size(keys.sym_size(0), grouping.mapping.groups()),
        stored,
        " must be as Plan.tensors() gave them, but the types, shapes or devices of tensors ", first,
        " to ", first + tensors_per_grouping - 1, " do not fit together");
    return grouping;
}

} // namespace

std::vector<at::Tensor> store_plan(const BlockGrouping& grouping) {
    std::vector<at::Tensor> tensors{
        grouping.values.mapping.offsets.new_empty({0, plan_kind, plan_version})};
    append(tensors, grouping.values);
    for (const Grouping& gradient : grouping.gradients) {
        append(tensors, gradient);
    }
    return tensors;
}

BlockGrouping load_plan(at::TensorList tensors) {
    TORCH_CHECK_VALUE(!tensors.empty() && tensors[0].defined() && tensors[0].dim() == 3 &&
                          tensors[0].sym_size(0) == 0 && tensors[0].sym_size(1) == plan_kind,
                      stored, " must come from Plan.tensors(), got a list without a plan's marker");
    TORCH_CHECK_VALUE(tensors[0].sym_size(2) == plan_version, stored, " must have format version ",
                      plan_version, ", got version ", tensors[0].sym_size(2),
                      ": upgrade keyreduce to read this plan");
    TORCH_CHECK_VALUE(tensors.size() > 1 && tensors.size() % tensors_per_grouping == 1, stored,
                      " must be the whole list that Plan.tensors() gave, got ", tensors.size(),
                      " tensors");
    BlockGrouping result{grouping_at(tensors, 1), {}};
    for (std::size_t first = 1 + tensors_per_grouping; first < tensors.size();
         first += tensors_per_grouping) {
        result.gradients.push_back(grouping_at(tensors, first));
    }
    return result;
}

} // namespace keyreduce::detail
