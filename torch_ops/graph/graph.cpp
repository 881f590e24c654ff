#include "torch_ops/graph/graph.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include "reduce/portability.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/backend/stream_order.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {
namespace {

// These positions follow the layout at the top of graph.hpp.
constexpr std::size_t first_id_slot = 5;
constexpr std::size_t slots_per_axis = 5;
constexpr std::size_t schedule_slot = first_id_slot + (slots_per_axis * id_axes.size());
constexpr std::size_t slots_per_view = slots_per_axis - 1;
constexpr std::size_t graph_slots = schedule_slot + 1 + (2 * slots_per_view);

constexpr Argument stored_list{"SparseGraph", "tensors"};
constexpr std::string_view stored_ids = "keyreduce.SparseGraph: the stored ids";
constexpr std::string_view damaged = "keyreduce.SparseGraph: the graph is damaged: ";

/// Converts `ids`, which are below `bound`, to int32 if they fit. A traversal then reads half as
/// many bytes of ids.
at::Tensor narrowed(const at::Tensor& ids, const c10::SymInt& bound) {
    const std::optional<std::int64_t> known = bound.maybe_as_int();
    return known && std::in_range<std::int32_t>(*known) ? as_type(ids, at::kInt) : ids;
}

/// Returns `source[positions]` for stored positions, which a user may have edited. torch checks
/// them anyway, so they are read again only to give a better error, which names `label`.
at::Tensor at_stored(const at::Tensor& source, const at::Tensor& positions,
                     std::string_view label) {
    try {
        return source.index_select(0, positions);
    } catch (const c10::Error&) {
        checked_size(positions, source.sym_size(0), label);
        throw;
    }
}

at::Tensor size_tensor(const at::Tensor& like, const c10::SymInt& size) {
    return empty_of_shape(like, {size, 0});
}

} // namespace

std::size_t Graph::slot(View view, Slot part) {
    const auto axis = static_cast<std::size_t>(view.axis);
    const std::size_t first = view.partitioned ? schedule_slot + (slots_per_view * axis)
                                               : first_id_slot + (slots_per_axis * axis);
    return first + static_cast<std::size_t>(part);
}

std::size_t Graph::slot_in(View view, Axis other) {
    const bool next = (static_cast<int>(view.axis) + 1) % 3 == static_cast<int>(other);
    return slot(view, next ? Slot::next_ids : Slot::last_ids);
}

Graph::Graph(const at::Tensor& sources, const at::Tensor& destinations, const at::Tensor& types,
             const c10::SymInt& edges)
    : Graph(std::vector(graph_slots,
                        empty_of_shape(sources, {0, graph_format.kind, graph_format.version}))) {
    edit()[size_slot(Axis::src)] = sources;
    edit()[size_slot(Axis::dst)] = destinations;
    if (types.defined()) {
        edit()[size_slot(Axis::type)] = types;
    }
    edit()[size_slot(Axis::edge)] = size_tensor(sources, edges);
    edit()[schedule_slot] = empty_of_shape(sources, {0, 0, 0, 0});
}

std::vector<at::Tensor>& Graph::edit() {
    if (tensors_.use_count() > 1) {
        tensors_ = std::make_shared<std::vector<at::Tensor>>(*tensors_);
    }
    return *tensors_;
}

Graph Graph::from_tensors(at::TensorList tensors) {
    check_marker(tensors, graph_format);
    TORCH_CHECK_VALUE(tensors.size() == graph_slots, stored_list, " must be the ", graph_slots,
                      " that SparseGraph.tensors() gave, got ", tensors.size());
    Graph graph(tensors.vec());
    TORCH_CHECK_VALUE(graph.fits_together(), stored_list,
                      " must be as SparseGraph.tensors() gave them, but their types, shapes or "
                      "devices do not fit together");
    for (const Axis axis : id_axes) {
        check_stored_size(graph.size(axis), {"SparseGraph", "a stored size"}, tensors.front());
    }
    await_views(tensors);
    return graph;
}

void Graph::check_orders(const char* owner) const {
    for (const View view : all_views) {
        check_loaded_order(order(view), owner);
    }
}

bool Graph::fits_together() const {
    const auto is_size = [&](std::size_t position) {
        const at::Tensor& tensor = tensors()[position];
        return tensor.dim() == 2 && same_size(tensor.sym_size(1), 0) &&
               tensor.sym_size(0).maybe_as_int().value_or(0) <= max_count;
    };
    // The marker stands in most positions, and is checked only once.
    const at::Tensor& marker = tensors().front();
    const auto is_part = [&, home = device()](const at::Tensor& part) {
        return part.is_same(marker) || (holds_ids(part) && part.device() == home);
    };
    if (!holds_ids(marker) || marker.dim() != 3 || !std::ranges::all_of(tensors(), is_part) ||
        !is_size(size_slot(Axis::edge)) || tensors()[schedule_slot].dim() != 4) {
        return false;
    }
    const auto per_edge = [&](std::size_t position) {
        return tensors()[position].dim() == 1 &&
               same_size(tensors()[position].sym_size(0), size(Axis::edge));
    };
    const auto axis_fits = [&](Axis axis) {
        const std::size_t first = slot(axis, Slot::ids);
        if (axis == Axis::type && !has(axis)) {
            return std::all_of(&tensors()[first], &tensors()[first] + slots_per_axis,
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
    // The length of a partitioned view's offsets is not checked here, since a trace may not know
    // it. `Graph::partitions` checks it.
    const auto partitions_fit = [&](Axis axis) {
        const View view(axis, true);
        return !is_present(slot(view, Slot::order)) ||
               (offsets(view).dim() == 1 && per_edge(slot(view, Slot::order)) &&
                per_edge(slot_in(view, other_end(axis))) &&
                (!has(Axis::type) || per_edge(slot_in(view, Axis::type))));
    };
    return std::ranges::all_of(id_axes, axis_fits) && partitions_fit(Axis::src) &&
           partitions_fit(Axis::dst);
}

Graph Graph::from_mapping(const MappingTensors& mapping, const at::Tensor& src,
                          const c10::SymInt& sources) {
    Graph graph(size_tensor(src, sources), size_tensor(src, mapping.groups()), {}, mapping.rows());
    graph.set_ids(Axis::src, src);
    graph.edit()[slot(Axis::dst, Slot::offsets)] = mapping.offsets;
    graph.edit()[slot(Axis::dst, Slot::order)] = mapping.order;
    if (!mapping.compact()) {
        graph.set_ids(Axis::dst, mapping.inverse);
    }
    return graph;
}

Graph Graph::to(at::Device device, bool non_blocking) const {
    return device == this->device() ? *this : Graph(moved_to(tensors(), device, non_blocking));
}

void Graph::copy_ids() {
    if (copy_ids_on_host()) {
        return;
    }
    for (const Axis axis : id_axes) {
        if (is_present(slot(axis, Slot::ids))) {
            set_ids(axis, ids(axis).clone());
        }
    }
}

void Graph::set_offsets(Axis axis, const at::Tensor& offsets) {
    edit()[slot(axis, Slot::offsets)] = offsets;
    edit()[slot(axis, Slot::order)] = tensors()[size_slot(Axis::edge)];
}

void Graph::widen_offsets() {
    for (const Axis axis : {Axis::src, Axis::dst}) {
        if (is_present(slot(axis, Slot::order))) {
            edit()[slot(axis, Slot::offsets)] = as_type(offsets(axis), at::kLong);
        }
    }
}

const at::Tensor& Graph::ids_in(View view, Axis other) const {
    return compact(view) ? ids(other) : tensors()[slot_in(view, other)];
}

at::Tensor Graph::degrees(Axis view) const {
    return MappingTensors{offsets(view), {}, {}}.counts();
}

bool Graph::has_view(Axis axis) const {
    return is_present(slot(axis, Slot::order)) && std::ranges::all_of(id_axes, [&](Axis other) {
               return other == axis || !has(other) || ids_in(axis, other).dim() == 1;
           });
}

ViewSet Graph::cached_views() const {
    ViewSet result = view_set(Axis::edge);
    for (const Axis axis : id_axes) {
        result |= !has(axis) || has_view(axis) ? view_set(axis) : 0;
        if (has(axis) && !is_present(slot(axis, Slot::ids))) {
            result &= ~view_set(Axis::edge);
        }
    }
    return result;
}

void Graph::build_views(ViewSet wanted) {
    const ViewSet missing = wanted & ~cached_views();
    for (const Axis axis : id_axes) {
        if ((missing & view_set(Axis::edge)) != 0) {
            build_ids(axis);
        }
        if ((missing & view_set(axis)) != 0) {
            build_view(axis);
        }
    }
}

void Graph::build_ids(Axis axis) {
    if (has(axis) && !is_present(slot(axis, Slot::ids))) {
        const at::Tensor int64_offsets = as_type(offsets(axis), at::kLong);
        const at::Tensor each = at::arange(size(axis), int64_offsets.options());
        set_ids(axis, broadcast(narrowed(each, size(axis)),
                                MappingTensors::from_offsets(int64_offsets, size(Axis::edge))));
    }
}

void Graph::build_view(Axis axis) {
    for (const Axis other : id_axes) {
        if (other != axis) {
            build_ids(other);
        }
    }
    // The sort is stable, and by this axis alone. Sorting a destination's edges by type as well
    // would read the sources out of order, which is about 15% slower on FB15k-237.
    if (!is_present(slot(axis, Slot::order))) {
        if (sort_on_host(axis)) {
            return;
        }
        set_view(axis, group_index(ids(axis), size(axis), may_be_compact(ids(axis)), stored_ids));
    }
    gather_ids(axis);
}

void Graph::set_view(View view, const MappingTensors& mapping) {
    edit()[slot(view, Slot::offsets)] = mapping.offsets;
    edit()[slot(view, Slot::order)] = narrowed(mapping.order, size(Axis::edge));
}

void Graph::gather_ids(View view) {
    for (const Axis other : id_axes) {
        if (other != view.axis && has(other) && !compact(view)) {
            edit()[slot_in(view, other)] =
                at_stored(narrowed(ids(other), size(other)), order(view),
                          "keyreduce.SparseGraph: the graph is damaged: its stored order");
        }
    }
}

spmm::Schedule Graph::fixed_schedule() const {
    const at::Tensor& fixed = tensors()[schedule_slot];
    TORCH_CHECK_VALUE(fixed.size(2) <= spmm::max_partitions, damaged, "its schedule has ",
                      fixed.size(2), " partitions");
    return {fixed.size(1), fixed.size(2)};
}

void Graph::fix_schedule(spmm::Schedule schedule) {
    const at::Tensor marker = tensors().front();
    edit()[schedule_slot] = marker.new_empty({0, schedule.tile, schedule.partitions, 0});
    std::fill_n(edit().begin() + schedule_slot + 1, 2 * slots_per_view, marker);
}

std::int64_t Graph::partitions(Axis axis) const {
    const View view(axis, true);
    if (!is_present(slot(view, Slot::order))) {
        return 0;
    }
    const std::int64_t groups = offsets(view).size(0) - 1;
    const std::int64_t count = groups / std::max<std::int64_t>(size(axis).expect_int(), 1);
    TORCH_CHECK_VALUE(count >= 2 && count <= spmm::max_partitions && count * size(axis) == groups,
                      damaged, "its partitions have ", groups, " groups for ", size(axis),
                      " nodes");
    return count;
}

void Graph::partition(Axis axis, std::int64_t count) {
    const std::int64_t nodes = size(axis).expect_int();
    check_memory(count * nodes, {"SparseGraph", "partitions times nodes"}, tensors().front());
    if (partition_on_host(axis, count)) {
        return;
    }
    // The keys need the ids in the caller's order. Those are built in a copy, because they are not
    // worth caching for this alone.
    Graph listed = *this;
    listed.build_views(view_set(Axis::edge));
    const Axis other = other_end(axis);
    const std::int64_t length = ceil_div(size(other).expect_int(), count);
    // An edge's group is (other end / length) * nodes + its id on `axis`.
    const at::Tensor keys = as_type(listed.ids(other).div(length, "trunc"), at::kLong);
    keys.mul_(nodes).add_(listed.ids(axis));
    const View view(axis, true);
    listed.set_view(view, group_index(keys, count * nodes, false, stored_ids));
    listed.gather_ids(view);
    const auto first = static_cast<std::ptrdiff_t>(slot(view, Slot::offsets));
    std::copy_n(listed.tensors().begin() + first, slots_per_view, edit().begin() + first);
}

Graph Graph::reversed() const {
    const auto turned = [](Axis axis) { return axis == Axis::type ? axis : other_end(axis); };
    std::vector<at::Tensor> result = tensors();
    for (const Axis axis : id_axes) {
        result[size_slot(turned(axis))] = tensors()[size_slot(axis)];
        result[slot(turned(axis), Slot::ids)] = ids(axis);
    }
    for (const View view : all_views) {
        const View target(turned(view.axis), view.partitioned);
        result[slot(target, Slot::offsets)] = offsets(view);
        result[slot(target, Slot::order)] = order(view);
        for (const Axis other : id_axes) {
            if (other != view.axis) {
                result[slot_in(target, turned(other))] = tensors()[slot_in(view, other)];
            }
        }
    }
    return Graph(std::move(result));
}

Graph Graph::select(const at::Tensor& mask) const {
    if (std::optional<Graph> selected = select_on_host(mask)) {
        return *std::move(selected);
    }
    constexpr std::string_view stored_order =
        "keyreduce.SparseGraph.select_edges: the graph is damaged: its stored order";
    constexpr std::string_view stored_offsets =
        "keyreduce.SparseGraph.select_edges: the graph is damaged: its stored offsets";
    const auto positions_of = [](const at::Tensor& flags) { return flags.nonzero().squeeze(1); };
    // Returns how many flags are set before each position, and as a last entry how many in all.
    const auto ranks_of = [](const at::Tensor& flags) {
        return at::constant_pad_nd(flags.cumsum(0), {1, 0});
    };
    const at::Tensor kept = positions_of(mask);
    const at::Tensor ranks = ranks_of(mask);
    Graph result = *this;
    result.edit()[size_slot(Axis::edge)] = size_tensor(kept, kept.sym_size(0));
    const auto filter = [&](std::size_t position, const at::Tensor& positions) {
        if (is_present(position)) {
            result.edit()[position] = tensors()[position].index_select(0, positions);
        }
    };
    for (const Axis axis : id_axes) {
        filter(slot(axis, Slot::ids), kept);
    }
    for (const View view : all_views) {
        if (!is_present(slot(view, Slot::order))) {
            continue;
        }
        if (compact(view)) {
            result.set_offsets(view.axis, at_stored(ranks, offsets(view), stored_offsets));
            continue;
        }
        const at::Tensor entry_mask = at_stored(mask, order(view), stored_order);
        const at::Tensor entries = positions_of(entry_mask);
        TORCH_CHECK_VALUE(same_size(entries.sym_size(0), kept.sym_size(0)), damaged,
                          "an order repeats an edge");
        result.edit()[slot(view, Slot::offsets)] =
            at_stored(ranks_of(entry_mask), offsets(view), stored_offsets);
        result.edit()[slot(view, Slot::order)] =
            narrowed(ranks, size(Axis::edge)).index_select(0, order(view).index_select(0, entries));
        filter(slot(view, Slot::next_ids), entries);
        filter(slot(view, Slot::last_ids), entries);
    }
    return result;
}

} // namespace keyreduce::detail
