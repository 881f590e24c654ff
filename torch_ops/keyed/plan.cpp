#include "keyreduce/plan.hpp"

#include <ATen/ops/arange.h>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/keyed/keyed.hpp"
#include "torch_ops/keyed/plan_format.hpp"
#include "torch_ops/segment/primitives.hpp"
#include "torch_ops/segment/softmax.hpp"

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

/// Returns the mapping by which a plan groups `values`, on their device.
detail::MappingTensors mapping_for(at::TensorList plan, const detail::Named& values) {
    const auto mapping = detail::load_plan(plan, values.tensor.sym_size(0)).values.mapping;
    check_fits(values, mapping, mapping.rows(), "the plan's keys");
    return mapping.to(values.tensor.device());
}

/// Reads the last of `offsets`, which waits for a GPU and gives a trace a size that depends on the
/// data. A number that cannot count rows is replaced, so that the check of the offsets names it.
c10::SymInt last_offset(const at::Tensor& offsets) {
    return offsets.select(0, -1).to(at::kLong).clamp(0, detail::max_count).item().toSymInt();
}

/// Returns the mapping of a plan, for a result that has a row per input row.
detail::MappingTensors mapping_with_rows(at::TensorList plan) {
    const detail::MappingTensors mapping = detail::load_plan(plan).values.mapping;
    return detail::is_open_plan(plan)
               ? detail::MappingTensors::from_offsets(mapping.offsets, last_offset(mapping.offsets))
               : mapping;
}

/// Returns the tensors of a plan whose groups have their own numbers as keys.
std::vector<at::Tensor> numbered_plan(const detail::MappingTensors& mapping, bool open = false) {
    const at::Tensor keys = at::arange(mapping.groups(), mapping.offsets.options()).unsqueeze(1);
    return detail::store_plan({{keys, mapping}, {}, {}}, open);
}

} // namespace

Plan::Plan(const at::Tensor& keys, at::IntArrayRef columns, at::TensorList gradient_keys)
    : tensors_(detail::store_plan(
          detail::group_block({keys, {"Plan", "keys"}}, columns, {"Plan", "columns"},
                              detail::named(gradient_keys, {"Plan", "gradient_keys"}), true))) {}

Plan Plan::from_index(const at::Tensor& index, c10::SymInt num_groups) {
    const Argument argument{"Plan.from_index", "index"};
    const Argument count{"Plan.from_index", "num_groups"};
    const at::Tensor vector = detail::as_index(index, argument);
    detail::check_count(num_groups, count);
    // The key of each group takes the place of its counter for the sort.
    detail::check_memory(num_groups, count, vector);
    return Plan(numbered_plan(detail::group_index(
        vector, std::move(num_groups), detail::may_be_compact(vector), argument.label())));
}

Plan Plan::from_offsets(const at::Tensor& offsets, std::optional<c10::SymInt> num_rows) {
    const Argument argument{"Plan.from_offsets", "offsets"};
    const at::Tensor vector = detail::as_index(offsets, argument);
    TORCH_CHECK_VALUE(vector.sym_size(0).sym_ge(1).expect_true(__FILE__, __LINE__), argument,
                      " must start at 0, got an empty tensor");
    if (num_rows) {
        detail::check_count(*num_rows, {argument.function, "num_rows"});
    } else if (vector.is_cpu() && detail::is_concrete(vector)) {
        num_rows = last_offset(vector);
    }
    const at::Tensor own = num_rows ? detail::checked_offsets(vector, *num_rows, argument.label())
                                    : detail::handed_out(vector, at::kLong);
    return Plan(numbered_plan(detail::MappingTensors::from_offsets(own, num_rows.value_or(0)),
                              /*open=*/!num_rows));
}

Plan Plan::from_tensors(at::TensorList tensors) {
    constexpr const char* owner = "keyreduce.Plan: the plan";
    const detail::BlockGrouping grouping = detail::load_plan(tensors);
    detail::check_loaded_order(grouping.values.mapping.order, owner);
    for (const detail::Grouping& gradient : grouping.gradients) {
        detail::check_loaded_order(gradient.mapping.order, owner);
    }
    return Plan(tensors.vec());
}

Plan Plan::to(at::Device device, bool non_blocking) const {
    return Plan(detail::moved_to(tensors_, device, non_blocking));
}

PlanResult Plan::reduce(const at::Tensor& values, std::string_view op, at::TensorList gradients,
                        std::optional<at::ScalarType> dtype, const at::Scalar& empty) const {
    constexpr std::string_view self = "Plan.reduce";
    const detail::Named data{values, {self, "values"}};
    detail::check_rows(values, data.argument);
    const detail::BlockGrouping grouping = detail::load_plan(tensors_, values.sym_size(0));
    TORCH_CHECK_VALUE(gradients.empty() || gradients.size() == grouping.gradients.size(),
                      Argument{self, "gradients"}, " must have one block for each of the plan's ",
                      grouping.gradients.size(), " gradient key tables, got ", gradients.size());
    const auto blocks = detail::named(gradients, {self, "gradients"});
    const detail::BlockValues block(data, op, blocks, dtype);
    if (!detail::gives_positions(op)) {
        detail::check_empty(empty, self, block.type());
    }
    check_fits(data, grouping.values.mapping, grouping.values.mapping.rows(), "the plan's keys");
    for (std::size_t i = 0; i < blocks.size(); ++i) {
        const detail::MappingTensors& mapping = grouping.gradients[i].mapping;
        check_fits(blocks[i], mapping, mapping.rows(), "the plan's gradient keys");
    }
    return block.reduce(grouping, empty);
}

std::vector<at::Tensor> Plan::reduce_many(const at::Tensor& values,
                                          const std::vector<std::string_view>& ops,
                                          const at::Scalar& empty) const {
    const detail::Named data{values, {"Plan.reduce_many", "values"}};
    detail::check_values(values, data.argument);
    return detail::reduce_many(data, mapping_for(tensors_, data), ops, empty);
}

at::Tensor Plan::softmax(const at::Tensor& values, bool log) const {
    const detail::Named data{values, {"Plan.softmax", "values"}};
    detail::check_floats(values, data.argument);
    return detail::editable_softmax(values, mapping_for(tensors_, data), log);
}

at::Tensor Plan::broadcast(const at::Tensor& reduced) const {
    const detail::Named data{reduced, {"Plan.broadcast", "reduced"}};
    const detail::MappingTensors mapping = mapping_with_rows(tensors_);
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
    const detail::MappingTensors mapping = mapping_with_rows(tensors_);
    if (!mapping.compact()) {
        return detail::handed_out(mapping.inverse);
    }
    return detail::broadcast(at::arange(mapping.groups(), mapping.offsets.options()), mapping);
}

} // namespace keyreduce
