#include "torch_ops/keyed/plan_format.hpp"

#include "torch_ops/common/stored_format.hpp"

namespace keyreduce::detail {
namespace {

/// The positions of a grouping's tensors, counted from its first.
enum GroupingSlot : std::uint8_t { keys_slot, offsets_slot, order_slot, inverse_slot };

constexpr std::size_t first_grouping = 1;
constexpr std::size_t tensors_per_grouping = inverse_slot + 1;
constexpr std::size_t tensors_per_gradient = tensors_per_grouping + 1;
constexpr Argument stored{"Plan", "tensors"};
constexpr StoredFormat open_plan_format{plan_format.class_name, plan_format.noun, plan_format.kind,
                                        2};

void append(std::vector<at::Tensor>& tensors, const Grouping& grouping) {
    const auto& [offsets, order, inverse] = grouping.mapping;
    tensors.insert(tensors.end(), {grouping.keys, offsets, order, inverse});
}

Grouping grouping_at(at::TensorList tensors, std::size_t first) {
    Grouping grouping{tensors[first + keys_slot],
                      {tensors[first + offsets_slot], tensors[first + order_slot],
                       tensors[first + inverse_slot]}};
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

std::vector<at::Tensor> store_plan(const BlockGrouping& grouping, bool open) {
    std::vector<at::Tensor> tensors{
        marker_of(open ? open_plan_format : plan_format, grouping.values.mapping.offsets)};
    append(tensors, grouping.values);
    for (std::size_t i = 0; i < grouping.gradients.size(); ++i) {
        append(tensors, grouping.gradients[i]);
        tensors.push_back(grouping.value_rows[i]);
    }
    return tensors;
}

bool is_open_plan(at::TensorList tensors) {
    return !tensors.empty() && tensors[0].defined() && tensors[0].dim() == 3 &&
           tensors[0].sym_size(2) == open_plan_format.version;
}

BlockGrouping load_plan(at::TensorList tensors, const c10::SymInt& rows) {
    const bool open = is_open_plan(tensors);
    check_marker(tensors, open ? open_plan_format : plan_format);
    TORCH_CHECK_VALUE(tensors.size() % tensors_per_gradient == 0, stored,
                      " must be the whole list that Plan.tensors() gave, got ", tensors.size(),
                      " tensors");
    BlockGrouping result{grouping_at(tensors, first_grouping), {}, {}};
    if (open) {
        result.values.mapping = MappingTensors::from_offsets(result.values.mapping.offsets, rows);
    }
    for (std::size_t first = first_grouping + tensors_per_grouping; first < tensors.size();
         first += tensors_per_gradient) {
        result.gradients.push_back(grouping_at(tensors, first));
        const at::Tensor& value_rows = tensors[first + tensors_per_grouping];
        TORCH_CHECK_VALUE(
            is_id_vector(value_rows) &&
                value_rows.device() == result.gradients.back().keys.device() &&
                same_size(value_rows.sym_size(0), result.gradients.back().mapping.rows()),
            stored,
            " must be as Plan.tensors() gave them, but the type, shape or device of tensor ",
            first + tensors_per_grouping, " does not fit");
        result.value_rows.push_back(value_rows);
    }
    return result;
}

} // namespace keyreduce::detail
