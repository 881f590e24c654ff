#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"

namespace keyreduce {

namespace detail {
struct GraphState;
struct GraphAccess;
} // namespace detail

/// The two ends of each edge, in the order in which the caller listed the edges.
struct Coo {
    at::Tensor src_ids;
    at::Tensor dst_ids;
};

/// The edges by source (CSR) or by destination (CSC).
struct Compressed {
    /// The position at which the edges of each node start, and as a last entry the number of edges.
    at::Tensor offsets;
    /// The node at the other end of each edge.
    at::Tensor ids;
    /// The position of each edge in the caller's list.
    at::Tensor edge_ids;
};

/// How the CPU goes over the edges, so that the rows that it gathers stay in its caches.
struct Schedule {
    /// The number of columns that one pass over the edges handles.
    std::int64_t tile;
    /// The number of ranges into which the gathered nodes are cut. Each range gets its own pass.
    std::int64_t partitions;
};

/// A directed graph, which may be bipartite and have a type per edge.
///
/// It builds other formats, such as CSR and CSC, when they are first needed, and caches them.
/// Copies share that cache, and threads can share a graph. Ids are int32 or int64, and are checked
/// when the graph is built.
class KEYREDUCE_API SparseGraph {
public:
    /// A vector of int32 or int64, or nothing.
    using OptionalIds = std::optional<at::Tensor>;

    /// `size` is the number of sources and of destinations. COO takes `src_ids` and `dst_ids`, CSC
    /// `cdst_ids` and `src_ids`, and CSR `csrc_ids` and `dst_ids`. `num_types` defaults to one more
    /// than the greatest type. The ids are copied.
    explicit SparseGraph(const std::pair<c10::SymInt, c10::SymInt>& size,
                         const OptionalIds& src_ids = {}, const OptionalIds& dst_ids = {},
                         const OptionalIds& csrc_ids = {}, const OptionalIds& cdst_ids = {},
                         const OptionalIds& edge_type = {},
                         const std::optional<c10::SymInt>& num_types = {});

    /// Builds a square graph from ids of the shape `[2, edges]`, whose row 0 holds the sources.
    static SparseGraph from_edge_index(const at::Tensor& edge_index, const c10::SymInt& num_nodes,
                                       const OptionalIds& edge_type = {},
                                       const std::optional<c10::SymInt>& num_types = {});

    /// Restores a graph from the result of `tensors()`, in this release or an earlier one.
    static SparseGraph from_tensors(at::TensorList tensors);

    /// Returns the graph as a list of tensors, for saving, with the formats that are cached so far.
    /// Their layout is private and has a version.
    std::vector<at::Tensor> tensors() const;

    /// Returns the same graph on `device`, with the formats that are cached so far.
    SparseGraph to(at::Device device, bool non_blocking = false) const;

    /// Builds every format that a forward pass can need. If `backward` is true, it also builds
    /// those that derivatives can need.
    const SparseGraph& prepare(bool backward = true) const;

    /// Returns the schedule for features with `width` numbers per node. `sweep` names the
    /// operation: "spmm" for `gspmm` and `rspmm`, "transposed" for the gradient of their input, or
    /// "sddmm" for a dot.
    Schedule schedule(std::int64_t width, at::ScalarType dtype = at::kFloat,
                      std::string_view sweep = "spmm") const;

    /// Returns the same graph with a fixed tile, a fixed number of partitions up to 32, or both.
    /// The cost model chooses whichever is left out. Sums change only in their rounding.
    SparseGraph with_schedule(std::optional<std::int64_t> tile = {},
                              std::optional<std::int64_t> partitions = {}) const;

    /// Returns the graph of the edges for which the bool `mask` is true, in their order. Nothing is
    /// sorted again.
    SparseGraph select_edges(const at::Tensor& mask) const;

    /// Returns the graph with every edge turned round. The edges keep their order and their types.
    /// It shares the formats that are cached so far, so nothing is sorted again.
    SparseGraph reverse() const;

    /// These return, as int64, the number of edges into each destination and from each source.
    at::Tensor in_degrees() const;
    at::Tensor out_degrees() const;

    /// These return the edges as the caller listed them, by source and by destination. The ids have
    /// the type of those that the graph was built from. They are copies, so an edit does not reach
    /// the graph.
    Coo coo() const;
    Compressed csr() const;
    Compressed csc() const;
    /// Returns a copy of the type of each edge, or nothing for a graph without types.
    OptionalIds edge_type() const;

    /// The counts include isolated nodes and duplicate edges.
    c10::SymInt num_src_nodes() const;
    c10::SymInt num_dst_nodes() const;
    c10::SymInt num_edges() const;
    /// Returns the number of edge types, or nothing for a graph without types.
    std::optional<c10::SymInt> num_types() const;

private:
    friend struct detail::GraphAccess;

    explicit SparseGraph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

    std::shared_ptr<detail::GraphState> state_;
};

} // namespace keyreduce
