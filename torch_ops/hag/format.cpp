#include "torch_ops/hag/format.hpp"

#include <algorithm>

#include <ATen/ops/tensor.h>

#include "torch_ops/common/stored_format.hpp"

namespace keyreduce::detail {
namespace {

/// The positions at the start of the list, as laid out in format.hpp.
enum HagSlot : std::uint8_t {
    additions_slot = 1,
    original_additions_slot,
    used_additions_slot,
    pays_slot,
    first_direction
};

/// The positions of one direction's tensors, counted from its first.
enum DirectionSlot : std::uint8_t { level_offsets_slot, level_ids_slot, first_level_slot };

constexpr std::size_t level_slots = 9;
constexpr std::size_t slots_per_direction = first_level_slot + level_slots;
constexpr std::size_t own_slots = first_direction + (2 * slots_per_direction);
static_assert(level_slots > spmm::max_hag_depth);

void append(std::vector<at::Tensor>& tensors, const spmm::Levels& levels, const at::Tensor& like) {
    std::vector<std::int64_t> offsets;
    std::vector<std::int32_t> ids;
    for (const spmm::Lists& level : levels) {
        offsets.insert(offsets.end(), level.offsets.begin(), level.offsets.end());
        ids.insert(ids.end(), level.ids.begin(), level.ids.end());
    }
    tensors.push_back(at::tensor(offsets, like.options().dtype(at::kLong)));
    tensors.push_back(at::tensor(ids, like.options().dtype(at::kInt)));
    tensors.insert(tensors.end(), level_slots - levels.size(), like.new_empty({0, 0, 0}));
    for (const spmm::Lists& level : levels) {
        tensors.push_back(like.new_empty({0, level.size(), std::ssize(level.ids)}));
    }
}

} // namespace

std::vector<at::Tensor> store_hag(const spmm::Hag& hag, const Graph& graph) {
    const at::Tensor& like = graph.tensors().front();
    std::vector<at::Tensor> tensors{marker_of(hag_format, like)};
    for (const std::int64_t number : {hag.additions, hag.original_additions, hag.used_additions,
                                      static_cast<std::int64_t>(hag.pays)}) {
        tensors.push_back(like.new_empty({number, 0}));
    }
    append(tensors, hag.forward, like);
    append(tensors, hag.backward, like);
    tensors.insert(tensors.end(), graph.tensors().begin(), graph.tensors().end());
    return tensors;
}

StoredHag load_hag(at::TensorList tensors) {
    check_marker(tensors, hag_format);
    constexpr Argument stored{"Hag", "tensors"};
    TORCH_CHECK_VALUE(tensors.size() > own_slots, stored,
                      " must be the whole list that Hag.tensors() gave, got ", tensors.size(),
                      " tensors");
    const Graph graph = Graph::from_tensors(tensors.slice(own_slots));
    const auto part = [&](std::size_t position, int dims) -> const at::Tensor& {
        const at::Tensor& tensor = tensors[position];
        TORCH_CHECK_VALUE(
            holds_ids(tensor) && tensor.dim() == dims && tensor.device() == graph.device(), stored,
            " must be as Hag.tensors() gave them, but the type, shape or device of tensor ",
            position, " does not fit");
        return tensor;
    };
    const auto levels_at = [&](std::size_t first) {
        StoredLevels levels;
        levels.offsets = part(first + level_offsets_slot, 1);
        levels.ids = part(first + level_ids_slot, 1);
        for (std::size_t i = first + first_level_slot; i < first + slots_per_direction; ++i) {
            levels.sizes.push_back(part(i, 3));
        }
        return levels;
    };
    const auto number = [&](std::size_t position) { return part(position, 2).sym_size(0); };
    return {graph,
            number(additions_slot),
            number(original_additions_slot),
            number(used_additions_slot),
            number(pays_slot),
            levels_at(first_direction),
            levels_at(first_direction + slots_per_direction)};
}

} // namespace keyreduce::detail
