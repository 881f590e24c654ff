#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

#include "reduce/mapping.hpp"
#include "spmm/jobs.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

/// One visit to all edges of a graph, as a kernel sees it: a mapping whose entries are the edges,
/// and for each entry the row that it has on each axis. The pointers that a traversal hands out are
/// valid for as long as it lives.
class Traversal {
public:
    /// Visits the edges grouped by `view`. For `Axis::edge` they stay in the caller's order, as one
    /// group without offsets. With more than one partition, the mapping has all its groups once per
    /// partition. A view that `graph` lacks is built for this traversal alone.
    Traversal(Graph graph, Axis view, std::int64_t partitions, const Backend& backend,
              bool checks_offsets = true);

    const Graph& graph() const { return graph_; }

    /// The offsets of the mapping have been checked, unless the caller has left that to its job.
    const Mapping& mapping() const { return mapping_; }

    /// Returns which row of a tensor over `axis` belongs to each entry. The ids of
    /// `Axis::edge` have been checked to name each edge once, so a kernel may write through them.
    spmm::RowIds ids(Axis axis);

private:
    spmm::RowIds find_ids(Axis axis);
    at::Tensor kept_alive(const at::Tensor& vector);

    Graph graph_;
    const Backend& backend_;
    View view_;
    Mapping mapping_;
    std::array<std::optional<spmm::RowIds>, 4> ids_;
    c10::SmallVector<at::Tensor, 4> vectors_;
};

} // namespace keyreduce::detail
