#include "torch_ops/graph/traversal.hpp"

#include <utility>

#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/dtypes.hpp"

namespace keyreduce::detail {

Traversal::Traversal(Graph graph, Axis view, std::int64_t partitions, const Backend& backend,
                     bool checks_offsets)
    : graph_(std::move(graph)), backend_(backend), view_(view, partitions > 1),
      mapping_{graph_.size(Axis::edge).expect_int(), 1} {
    if (!view_.partitioned) {
        graph_.build_views(view_set(view));
    } else if (graph_.partitions(view) == 0) {
        graph_.partition(view, partitions);
    }
    if (view != Axis::edge) {
        const at::Tensor offsets = kept_alive(as_type(graph_.offsets(view_), at::kLong));
        if (checks_offsets) {
            backend.check_offsets(offsets, mapping_.rows, "keyreduce: the stored offsets");
        }
        mapping_.groups = offsets.numel() - 1;
        mapping_.offsets = offsets.const_data_ptr<std::int64_t>();
    }
}

spmm::RowIds Traversal::ids(Axis axis) {
    std::optional<spmm::RowIds>& known = ids_.at(static_cast<std::size_t>(axis));
    return known ? *known : known.emplace(find_ids(axis));
}

spmm::RowIds Traversal::find_ids(Axis axis) {
    using Kind = spmm::RowIds::Kind;
    const std::int64_t rows = graph_.size(axis).expect_int();
    const bool as_listed = view_.axis == Axis::edge;
    if (axis == Axis::edge && (as_listed || graph_.compact(view_))) {
        return {Kind::entry, nullptr, rows};
    }
    if (axis == view_.axis) {
        return {Kind::group, nullptr, rows};
    }
    if (axis == Axis::edge) {
        const at::Tensor order = kept_alive(graph_.order(view_));
        backend_.check_order(id_array(order), id_array(kept_alive(graph_.ids(view_.axis))), rows,
                             "keyreduce: the graph, plan or HAG");
        return row_ids(order, rows);
    }
    return row_ids(kept_alive(as_listed ? graph_.ids(axis) : graph_.ids_in(view_, axis)), rows);
}

at::Tensor Traversal::kept_alive(const at::Tensor& vector) {
    return vectors_.emplace_back(vector.contiguous());
}

} // namespace keyreduce::detail
