#include "torch_ops/graph/schedule.hpp"

#include <utility>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"

namespace keyreduce::detail {
namespace {

/// Returns the cache budget of the graph's device, which is 0 if that device takes no schedule.
std::int64_t budget_for(const Graph& graph) { return backend_for(graph.device()).cache_budget(); }

spmm::TraversalSizes sizes_of(const Graph& graph, Axis view) {
    const auto size = [&](Axis axis) { return graph.size(axis).expect_int(); };
    return {size(Axis::edge), size(view),
            view == Axis::type ? size(Axis::src) + size(Axis::dst) : size(other_end(view))};
}

/// Returns how many partitions the view of `axis` has, or would get if it were partitioned now.
std::int64_t partitions_of(const Graph& graph, Axis axis, std::int64_t budget) {
    const spmm::TraversalSizes sizes = sizes_of(graph, axis);
    if (budget == 0 || axis == Axis::type || sizes.groups == 0 || sizes.rows == 0) {
        return 1;
    }
    // A stored view counts even if another machine chose its partitions. Otherwise a different view
    // would be built on every call.
    const std::int64_t stored = graph.partitions(axis);
    const std::int64_t count = stored != 0 ? stored : graph.fixed_schedule().partitions;
    return count != 0 ? count : spmm::best_partitions(sizes, budget);
}

} // namespace

spmm::Schedule schedule_of(const Graph& graph, Axis view, const Gathered& gathered) {
    const std::int64_t budget = budget_for(graph);
    if (budget == 0 || view == Axis::edge || gathered.columns == 0) {
        return {};
    }
    spmm::TraversalSizes sizes = sizes_of(graph, view);
    sizes.columns = gathered.columns;
    sizes.element_bytes = gathered.element_bytes;
    sizes.dot = gathered.dot;
    const std::int64_t available = partitions_of(graph, view, budget);
    spmm::Schedule fixed = graph.fixed_schedule();
    fixed.partitions = fixed.partitions != 0 ? available : (gathered.with_edge_rows ? 1 : 0);
    fixed.tile = fixed.tile == 0 && gathered.with_edge_rows ? gathered.columns : fixed.tile;
    return spmm::best_schedule(sizes, available, fixed, budget);
}

Axis dot_view(const Graph& graph) {
    if (!is_concrete(graph.tensors().front()) || budget_for(graph) == 0) {
        return Axis::dst;
    }
    const spmm::Schedule fixed = graph.fixed_schedule();
    const bool is_sparse = graph.size(Axis::edge) < graph.size(Axis::dst);
    return is_sparse && fixed.tile == 0 && fixed.partitions <= 1 ? Axis::edge : Axis::dst;
}

ViewSet with_dot_view(const Graph& graph, ViewSet views) {
    return (views & view_for_dots) == 0 ? views
                                        : (views & ~view_for_dots) | view_set(dot_view(graph));
}

ViewSet ready_partitions(const Graph& graph, ViewSet views) {
    ViewSet result = 0;
    for (const Axis axis : {Axis::src, Axis::dst}) {
        if ((views & view_set(axis)) != 0 &&
            (graph.partitions(axis) != 0 || partitions_of(graph, axis, budget_for(graph)) == 1)) {
            result |= partitioned(view_set(axis));
        }
    }
    return result;
}

bool has_all(const Graph& graph, ViewSet views) {
    return (views & ~graph.cached_views()) == 0 &&
           ready_partitions(graph, views) == partitioned(views);
}

void cache_partitions(Graph& graph, ViewSet views, std::int64_t row_bytes) {
    for (const Axis axis : {Axis::src, Axis::dst}) {
        if ((views & view_set(axis)) == 0 || ready_partitions(graph, view_set(axis)) != 0) {
            continue;
        }
        // The caller knows only the bytes of a row, so try each element size, with and without a
        // dot. A kernel that finds its partitions missing has to build them on every call.
        for (const bool dot : {false, true}) {
            for (const auto& [stored, computed] : {std::pair{2, 2}, {2, 4}, {4, 4}, {8, 8}}) {
                if (graph.partitions(axis) == 0) {
                    const Gathered gathered{ceil_div<std::int64_t>(row_bytes, stored), computed,
                                            dot};
                    if (const std::int64_t count = schedule_of(graph, axis, gathered).partitions;
                        count > 1) {
                        graph.partition(axis, count);
                    }
                }
            }
        }
    }
}

} // namespace keyreduce::detail
