#include "keyreduce/plan.hpp"

#include <ATen/ops/arange.h>

#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/keyed/keyed.hpp"
#include "torch_ops/keyed/plan_format.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce {
namespace {

using detail::Argument;

/// Requires `data` to have `rows` rows, and `mapping` to be on the CPU or on the device of `data`.
void check_fits(const detail::Named& data, const detail::MappingTensors& mapping,
                const c10::SymInt& rows, std::string_view owner) {
    detail::check_row_count(data.tensor, data.argument, rows, owner);
    detail::check_key_device(mapping.offsets, {data.argument.function, "the plan"}, data.tensor,
                             data.argument.name);
}

} // namespace

Plan::Plan(const at::Tensor& keys, at::IntArrayRef columns, at::TensorList gradient_keys)
    : tensors_(detail::store_plan(
          detail::group_block({keys, {"Plan", "keys"}}, columns, {"Plan", "columns"},
                              detail::named(gradient_keys, {"Plan", "gradient_keys"}), true))) {}

Plan Plan::from_tensors(at::TensorList tensors) {
    detail::load_plan(tensors);
    return Plan(tensors.vec());
}

Plan Plan::to(at::Device device, bool non_blocking) const {
    return Plan(detail::moved_to(tensors_, device, non_blocking));
}

PlanResult Plan::reduce(const at::Tensor& values, std::string_view op, at::TensorList gradients,
                        std::optional<at::ScalarType> dtype) const {
    constexpr std::string_view self = "Plan.reduce";
    const detail::BlockGrouping grouping = detail::load_plan(tensors_);
    TORCH_CHECK_VALUE(gradients.empty() || gradients.size() == grouping.gradients.size(),
                      Argument{self, "gradients"}, " must have one block for each of the plan's ",
                      grouping.gradients.size(), " gradient key tables, got ", gradients.size());
    const detail::Named data{values, {self, "values"}};
    const auto blocks = detail::named(gradients, {self, "gradients"});
    const detail::BlockValues block(data, op, blocks, dtype);
    check_fits(data, grouping.values.mapping, grouping.values.mapping.rows(), "the plan's keys");
    for (std::size_t i = 0; i < blocks.size(); ++i) {
        const detail::MappingTensors& mapping = grouping.gradients[i].mapping;
        check_fits(blocks[i], mapping, mapping.rows(), "the plan's gradient keys");
    }
    return block.reduce(grouping);
}

at::Tensor Plan::broadcast(const at::Tensor& reduced) const {
    const detail::Named data{reduced, {"Plan.broadcast", "reduced"}};
    const detail::MappingTensors mapping = detail::load_plan(tensors_).values.mapping;
    detail::check_rows(reduced, data.argument);
    check_fits(data, mapping, mapping.groups(), "the plan's groups");
    return detail::broadcast(reduced, mapping.to(reduced.device()));
}

at::Tensor Plan::keys() const {
    return detail::handed_out(detail::load_plan(tensors_).values.keys);
}

std::vector<at::Tensor> Plan::gradient_keys() const {
    std::vector<at::Tensor> tables = detail::load_plan(tensors_).gradient_keys();
    for (at::Tensor& table : tables) {
        table = detail::handed_out(table);
    }
    return tables;
}

at::Tensor Plan::counts() const { return detail::load_plan(tensors_).values.mapping.counts(); }

at::Tensor Plan::inverse() const {
    const detail::MappingTensors mapping = detail::load_plan(tensors_).values.mapping;
    if (!mapping.compact()) {
        return detail::handed_out(mapping.inverse);
    }
    return detail::broadcast(at::arange(mapping.groups(), mapping.offsets.options()), mapping);
}

} // namespace keyreduce
