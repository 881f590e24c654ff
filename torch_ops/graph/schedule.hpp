#pragma once

// Chooses the schedule of a traversal, and the partitioned views that a graph should cache for it.
// The cost model itself is in spmm/schedule.hpp. These functions need sizes that are not symbolic.

#include <cstdint>

#include "spmm/schedule.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

/// Describes the node rows that a traversal reads through ids, and hence in scattered order.
struct Gathered {
    /// The columns of such a row, counting all heads. It is 0 if the traversal reads no such rows.
    std::int64_t columns = 0;
    std::int64_t element_bytes = 4;
    bool dot = false;
    /// Whether the traversal also reads a whole row per edge. Tiles and partitions would scatter
    /// those reads, so the cost model then uses neither.
    bool with_edge_rows = false;
};

/// Returns the schedule for a traversal of `view`. It keeps what the user fixed, and the cost model
/// chooses the rest.
spmm::Schedule schedule_of(const Graph& graph, Axis view, const Gathered& gathered);

/// Returns the view that a dot follows. By destination, the row of a destination stays in the
/// nearest cache for all its edges. With fewer edges than destinations that gains little, and costs
/// a visit to every destination, so the CPU then takes the edges in the caller's order. A schedule
/// that the user fixed needs the view by destination. The sizes may be symbolic here.
Axis dot_view(const Graph& graph);

/// Returns `views` with the bit `view_for_dots` replaced by the view that it stands for.
ViewSet with_dot_view(const Graph& graph, ViewSet views);

/// Returns those partitioned forms of `views` that need not be built, because the graph has them or
/// because no traversal would use them.
ViewSet ready_partitions(const Graph& graph, ViewSet views = ~ViewSet{0});

/// Returns whether neither `views` nor their partitioned forms need to be built.
bool has_all(const Graph& graph, ViewSet views);

/// Builds the partitioned forms of `views`, where a traversal over node rows of `row_bytes` bytes
/// could use them.
void cache_partitions(Graph& graph, ViewSet views, std::int64_t row_bytes);

/// With this `row_bytes`, `cache_partitions` builds every partitioned view that any width can use.
inline constexpr std::int64_t wide_row_bytes = 4096;

} // namespace keyreduce::detail
