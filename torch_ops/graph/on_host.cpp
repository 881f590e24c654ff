// The methods of `Graph` that build its views on the CPU, with the loops of spmm/views/. They give
// the same views as the primitives in graph.cpp, with fewer passes over memory and fewer calls into
// torch. Each gives up at damage, and leaves the error to those primitives, which also serve
// traces, GPUs, and graphs whose sizes exceed int32.

#include <algorithm>
#include <optional>
#include <utility>

#include <ATen/record_function.h>

#include "spmm/views/selection.hpp"
#include "spmm/views/sorting.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/host.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {
namespace {

using IdColumns = c10::SmallVector<cpu::IdColumn, 3>;

at::Tensor new_vector(std::int64_t length, at::ScalarType type) {
    return cpu_backend().allocate({length}, type);
}

/// Adds a column that copies `from` into a new vector, and returns that vector.
at::Tensor add_column(IdColumns& columns, const spmm::RowIds& from, std::int64_t length,
                      at::ScalarType type = at::kInt) {
    at::Tensor to = new_vector(length, type);
    columns.push_back({from, to.mutable_data_ptr()});
    return to;
}

bool are_in_range(const spmm::RowIds& ids, std::int64_t count) {
    return cpu::are_below(ids, count, ids.rows, host::threads());
}

} // namespace

bool Graph::is_on_host() const {
    const auto is_dense = [](const at::Tensor& part) {
        return part.is_contiguous() && !part.is_neg() && !part._is_zerotensor();
    };
    const auto is_small = [&](Axis axis) {
        return !has(axis) || std::in_range<std::int32_t>(size(axis).expect_int());
    };
    return is_eager_on_host(tensors()) && size(Axis::edge).expect_int() > 0 &&
           std::ranges::all_of(tensors(), is_dense) && std::ranges::all_of(id_axes, is_small) &&
           is_small(Axis::edge);
}

spmm::RowIds Graph::host_ids(const at::Tensor& vector, Axis axis) const {
    return row_ids(vector, size(axis).expect_int());
}

bool Graph::copy_ids_on_host() {
    if (!is_on_host()) {
        return false;
    }
    const std::int64_t edges = size(Axis::edge).expect_int();
    for (const Axis axis : id_axes) {
        if (is_present(slot(axis, Slot::ids))) {
            // The marker records the type of the caller's nodes, but not that of the edge types.
            const at::ScalarType type = axis == Axis::type ? ids(axis).scalar_type() : at::kInt;
            const at::Tensor copy = new_vector(edges, type);
            cpu::copy_edges({host_ids(ids(axis), axis), copy.mutable_data_ptr()}, edges,
                            type == at::kInt, host::threads());
            set_ids(axis, copy);
        }
    }
    return true;
}

bool Graph::sort_on_host(Axis axis) {
    if (!is_on_host()) {
        return false;
    }
    RECORD_USER_SCOPE("keyreduce::sort_edges");
    const std::int64_t edges = size(Axis::edge).expect_int();
    const spmm::RowIds keys = host_ids(ids(axis), axis);
    if (!are_in_range(keys, edges)) {
        return false;
    }
    if (cpu::with_ids(keys, [&](const auto* data) { return std::is_sorted(data, data + edges); })) {
        set_offsets(axis, cpu_backend().group_index(ids(axis), keys.rows, true, {}).offsets);
        return true;
    }
    IdColumns columns;
    edit()[slot(axis, Slot::order)] = add_column(columns, {}, edges);
    for (const Axis other : id_axes) {
        if (other != axis && has(other)) {
            edit()[slot_in(axis, other)] = add_column(columns, host_ids(ids(other), other), edges);
        }
    }
    edit()[slot(axis, Slot::offsets)] = new_vector(keys.rows + 1, at::kLong);
    cpu::sort_edges(keys, edges, columns, offsets(axis).mutable_data_ptr<std::int64_t>(),
                    host::threads());
    return true;
}

bool Graph::partition_on_host(Axis axis, std::int64_t count) {
    if (!is_on_host() || !has_view(axis)) {
        return false;
    }
    const std::int64_t edges = size(Axis::edge).expect_int();
    const std::int64_t nodes = size(axis).expect_int();
    const at::Tensor whole = as_type(offsets(axis), at::kLong);
    const spmm::RowIds others = host_ids(ids_in(axis, other_end(axis)), other_end(axis));
    if (!host::are_valid_offsets(whole, edges) || !are_in_range(others, edges)) {
        return false;
    }
    const View view(axis, true);
    IdColumns columns;
    edit()[slot(view, Slot::order)] = add_column(
        columns, compact(axis) ? spmm::RowIds{} : host_ids(order(axis), Axis::edge), edges);
    for (const Axis other : id_axes) {
        if (other != axis && has(other)) {
            edit()[slot_in(view, other)] =
                add_column(columns, host_ids(ids_in(axis, other), other), edges);
        }
    }
    edit()[slot(view, Slot::offsets)] = new_vector((count * nodes) + 1, at::kLong);
    cpu::partition_edges({edges, nodes, whole.const_data_ptr<std::int64_t>()}, others, count,
                         columns, offsets(view).mutable_data_ptr<std::int64_t>(), host::threads());
    return true;
}

std::optional<Graph> Graph::select_on_host(const at::Tensor& mask) const {
    if (!is_on_host() || !is_eager_on_host(mask) || mask._is_zerotensor()) {
        return std::nullopt;
    }
    const at::Tensor flags = mask.contiguous();
    const std::int64_t edges = flags.numel();
    const cpu::Selection listed = cpu::Selection::of_mask(
        std::span(static_cast<const std::uint8_t*>(flags.const_data_ptr()), edges),
        host::threads());
    Graph result = *this;
    result.edit()[size_slot(Axis::edge)] = cpu_backend().allocate({listed.count(), 0}, at::kLong);
    // Filters those of the tensors at `positions` that are present. For a view, the first of them
    // is its order.
    const auto filter = [&](const cpu::Selection& selection,
                            std::initializer_list<std::size_t> positions) {
        IdColumns columns;
        for (const std::size_t position : positions) {
            if (const at::Tensor& part = tensors()[position]; is_present(position)) {
                if (part.dim() != 1 || part.numel() != edges) {
                    return false;
                }
                result.edit()[position] =
                    add_column(columns, row_ids(part, 0), selection.count(), part.scalar_type());
            }
        }
        selection.filter(columns, &selection == &listed ? nullptr : &listed);
        return true;
    };
    const auto rank_offsets = [&](const cpu::Selection& selection, View view) {
        const at::Tensor ranks = new_vector(offsets(view).numel(), at::kLong);
        result.edit()[slot(view, Slot::offsets)] = ranks;
        return selection.rank_offsets(row_ids(offsets(view), ranks.numel()),
                                      ranks.mutable_data_ptr<std::int64_t>());
    };
    const auto select_view = [&](View view) {
        if (!is_present(slot(view, Slot::order))) {
            return true;
        }
        if (compact(view)) {
            result.edit()[slot(view, Slot::order)] = result.tensors()[size_slot(Axis::edge)];
            return rank_offsets(listed, view);
        }
        const std::optional<cpu::Selection> entries = listed.in_order(row_ids(order(view), edges));
        return entries && rank_offsets(*entries, view) &&
               filter(*entries, {slot(view, Slot::order), slot(view, Slot::next_ids),
                                 slot(view, Slot::last_ids)});
    };
    const bool intact = filter(listed, {slot(Axis::src, Slot::ids), slot(Axis::dst, Slot::ids),
                                        slot(Axis::type, Slot::ids)}) &&
                        std::ranges::all_of(all_views, select_view);
    return intact ? std::optional(std::move(result)) : std::nullopt;
}

} // namespace keyreduce::detail
