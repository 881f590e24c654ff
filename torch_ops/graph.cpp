#include "torch_ops/graph.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include "torch_ops/checks.hpp"
#include "torch_ops/primitives.hpp"
#include "torch_ops/stored_format.hpp"

namespace keyreduce::detail {
namespace {

constexpr std::array id_axes{Axis::src, Axis::dst, Axis::type};
constexpr std::size_t first_id_slot = 5;
constexpr std::size_t slots_per_axis = 5;
constexpr std::size_t graph_slots = first_id_slot + (slots_per_axis * id_axes.size());

/// `ids` below `bound` as int32, where that can hold them: a sweep then reads half as much.
at::Tensor narrowed(const at::Tensor& ids, const c10::SymInt& bound) {
    const std::optional<std::int64_t> known = bound.maybe_as_int();
    return known && std::in_range<std::int32_t>(*known) ? as_type(ids, at::kInt) : ids;
}

at::Tensor size_tensor(const at::Tensor& like, const c10::SymInt& size) {
    return like.new_empty_symint({size, 0});
}

} // namespace

std::size_t Graph::slot(Axis axis, Slot part) {
    return first_id_slot + (slots_per_axis * static_cast<std::size_t>(axis)) +
           static_cast<std::size_t>(part);
}

std::size_t Graph::slot_in(Axis view, Axis other) {
    const bool next = (static_cast<int>(view) + 1) % 3 == static_cast<int>(other);
    return slot(view, next ? Slot::next_ids : Slot::last_ids);
}

Graph::Graph(const at::Tensor& sources, const at::Tensor& destinations, const at::Tensor& types,
             const c10::SymInt& edges)
    : tensors_(graph_slots, marker_of(graph_format, sources)) {
    tensors_[size_slot(Axis::src)] = sources;
    tensors_[size_slot(Axis::dst)] = destinations;
    if (types.defined()) {
        tensors_[size_slot(Axis::type)] = types;
    }
    tensors_[size_slot(Axis::edge)] = size_tensor(sources, edges);
}

Graph Graph::from_tensors(at::TensorList tensors) {
    check_marker(tensors, graph_format);
    constexpr Argument stored{"SparseGraph", "tensors"};
    TORCH_CHECK_VALUE(tensors.size() == graph_slots, stored, " must be the ", graph_slots,
                      " that SparseGraph.tensors() gave, got ", tensors.size());
    Graph graph(tensors.vec());
    TORCH_CHECK_VALUE(graph.fits_together(), stored,
                      " must be as SparseGraph.tensors() gave them, but their types, shapes or "
                      "devices do not fit together");
    return graph;
}

bool Graph::fits_together() const {
    const auto is_size = [&](std::size_t position) {
        const at::Tensor& tensor = tensors_[position];
        return tensor.dim() == 2 && same_size(tensor.sym_size(1), 0);
    };
    const auto is_part = [&](const at::Tensor& part) {
        return holds_ids(part) && part.device() == device();
    };
    if (!std::ranges::all_of(tensors_, is_part) || !is_size(size_slot(Axis::edge))) {
        return false;
    }
    const auto per_edge = [&](std::size_t position) {
        return tensors_[position].dim() == 1 &&
               same_size(tensors_[position].sym_size(0), size(Axis::edge));
    };
    const auto axis_fits = [&](Axis axis) {
        const std::size_t first = slot(axis, Slot::ids);
        if (axis == Axis::type && !has(axis)) {
            return std::all_of(&tensors_[first], &tensors_[first] + slots_per_axis,
                               [](const at::Tensor& part) { return part.dim() == 3; });
        }
        const std::size_t order_slot = slot(axis, Slot::order);
        const auto absent_or_per_edge = [&](Slot part) {
            return !is_present(slot(axis, part)) || per_edge(slot(axis, part));
        };
        if (!is_size(size_slot(axis)) || !absent_or_per_edge(Slot::next_ids) ||
            !absent_or_per_edge(Slot::last_ids)) {
            return false;
        }
        if (!is_present(order_slot)) {
            return per_edge(first);
        }
        return offsets(axis).dim() == 1 && same_size(offsets(axis).sym_size(0), size(axis) + 1) &&
               (compact(axis) ? is_size(order_slot) && absent_or_per_edge(Slot::ids) &&
                                    same_size(order(axis).sym_size(0), size(Axis::edge))
                              : per_edge(order_slot) && per_edge(first));
    };
    return std::ranges::all_of(id_axes, axis_fits);
}

Graph Graph::from_mapping(const MappingTensors& mapping, const at::Tensor& src,
                          const c10::SymInt& sources) {
    Graph graph(size_tensor(src, sources), size_tensor(src, mapping.groups()), {}, mapping.rows());
    graph.set_ids(Axis::src, src);
    graph.tensors_[slot(Axis::dst, Slot::offsets)] = mapping.offsets;
    graph.tensors_[slot(Axis::dst, Slot::order)] = mapping.order;
    if (!mapping.compact()) {
        graph.set_ids(Axis::dst, mapping.inverse);
    }
    return graph;
}

Graph Graph::to(at::Device device) const {
    Graph moved = *this;
    if (device != this->device()) {
        for (at::Tensor& tensor : moved.tensors_) {
            tensor = tensor.to(device);
        }
    }
    return moved;
}

void Graph::set_offsets(Axis axis, const at::Tensor& offsets) {
    tensors_[slot(axis, Slot::offsets)] = offsets;
    tensors_[slot(axis, Slot::order)] = tensors_[size_slot(Axis::edge)];
}

const at::Tensor& Graph::ids_in(Axis view, Axis other) const {
    return compact(view) ? ids(other) : tensors_[slot_in(view, other)];
}

at::Tensor Graph::degrees(Axis view) const {
    return MappingTensors{offsets(view), {}, {}}.counts();
}

bool Graph::has_view(Axis axis) const {
    return is_present(slot(axis, Slot::order)) && std::ranges::all_of(id_axes, [&](Axis other) {
               return other == axis || !has(other) || ids_in(axis, other).dim() == 1;
           });
}

Derived Graph::present() const {
    Derived result = derived(Axis::edge);
    for (const Axis axis : id_axes) {
        result |= !has(axis) || has_view(axis) ? derived(axis) : 0;
        if (has(axis) && !is_present(slot(axis, Slot::ids))) {
            result &= ~derived(Axis::edge);
        }
    }
    return result;
}

void Graph::derive(Derived wanted) {
    const Derived missing = wanted & ~present();
    for (const Axis axis : id_axes) {
        if ((missing & derived(Axis::edge)) != 0) {
            derive_ids(axis);
        }
        if ((missing & derived(axis)) != 0) {
            derive_view(axis);
        }
    }
}

void Graph::derive_ids(Axis axis) {
    if (has(axis) && !is_present(slot(axis, Slot::ids))) {
        const at::Tensor wide = as_type(offsets(axis), at::kLong);
        const at::Tensor each = at::arange(size(axis), wide.options());
        set_ids(axis, broadcast(narrowed(each, size(axis)),
                                MappingTensors::from_offsets(wide, size(Axis::edge))));
    }
}

void Graph::derive_view(Axis axis) {
    if (!is_present(slot(axis, Slot::order))) {
        const MappingTensors mapping = group_index(ids(axis), size(axis), may_be_compact(ids(axis)),
                                                   "keyreduce.SparseGraph: the stored ids");
        tensors_[slot(axis, Slot::offsets)] = mapping.offsets;
        tensors_[slot(axis, Slot::order)] = narrowed(mapping.order, size(Axis::edge));
    }
    for (const Axis other : id_axes) {
        if (other == axis || !has(other)) {
            continue;
        }
        derive_ids(other);
        if (!compact(axis)) {
            tensors_[slot_in(axis, other)] =
                narrowed(ids(other), size(other)).index_select(0, order(axis));
        }
    }
}

Graph Graph::select(const at::Tensor& mask) const {
    const auto positions_of = [](const at::Tensor& flags) { return flags.nonzero().squeeze(1); };
    // Per position, and for the end: how many before it are kept.
    const auto ranks_of = [](const at::Tensor& flags) {
        return at::constant_pad_nd(flags.cumsum(0), {1, 0});
    };
    const at::Tensor kept = positions_of(mask);
    const at::Tensor ranks = ranks_of(mask);
    Graph result = *this;
    result.tensors_[size_slot(Axis::edge)] = size_tensor(kept, kept.sym_size(0));
    const auto filter = [&](std::size_t position, const at::Tensor& positions) {
        if (is_present(position)) {
            result.tensors_[position] = tensors_[position].index_select(0, positions);
        }
    };
    for (const Axis axis : id_axes) {
        filter(slot(axis, Slot::ids), kept);
        if (!is_present(slot(axis, Slot::order))) {
            continue;
        }
        if (compact(axis)) {
            result.set_offsets(axis, ranks.index_select(0, offsets(axis)));
            continue;
        }
        const at::Tensor entry_mask = mask.index_select(0, order(axis));
        const at::Tensor entries = positions_of(entry_mask);
        TORCH_CHECK_VALUE(same_size(entries.sym_size(0), kept.sym_size(0)),
                          "keyreduce.SparseGraph: the graph is damaged: an order repeats an edge");
        result.tensors_[slot(axis, Slot::offsets)] =
            ranks_of(entry_mask).index_select(0, offsets(axis));
        result.tensors_[slot(axis, Slot::order)] =
            narrowed(ranks, size(Axis::edge)).index_select(0, order(axis).index_select(0, entries));
        filter(slot(axis, Slot::next_ids), entries);
        filter(slot(axis, Slot::last_ids), entries);
    }
    return result;
}

} // namespace keyreduce::detail
