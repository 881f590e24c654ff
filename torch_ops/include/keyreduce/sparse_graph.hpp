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
    /// Where the edges of each node start, and then their number.
    at::Tensor offsets;
    /// The other end of each of those edges.
    at::Tensor ids;
    /// The position of each of those edges in the caller's order.
    at::Tensor edge_ids;
};

/// How the CPU goes over the edges, so that the rows that it gathers stay in its caches.
struct Schedule {
    /// The columns that one pass takes.
    std::int64_t tile;
    /// The ranges into which the gathered nodes are cut, with a pass for each.
    std::int64_t partitions;
};

/// A directed graph, which may be bipartite and have a type per edge.
///
/// It derives other formats when they are first needed, and keeps them. Copies share what they
/// derive, and threads can share a graph. Ids are int32 or int64 and are checked once, here.
class KEYREDUCE_API SparseGraph {
public:
    /// A vector of int32 or int64, or nothing.
    using OptionalIds = std::optional<at::Tensor>;

    /// `size` is the number of sources and of destinations. COO takes `src_ids` and `dst_ids`, CSC
    /// `cdst_ids` and `src_ids`, and CSR `csrc_ids` and `dst_ids`. `num_types` defaults to one more
    /// than the greatest type.
    ///
    /// COO is copied. With CSC or CSR the graph shares the memory of its arguments.
    explicit SparseGraph(const std::pair<c10::SymInt, c10::SymInt>& size,
                         const OptionalIds& src_ids = {}, const OptionalIds& dst_ids = {},
                         const OptionalIds& csrc_ids = {}, const OptionalIds& cdst_ids = {},
                         const OptionalIds& edge_type = {},
                         const std::optional<c10::SymInt>& num_types = {});

    /// From `[2, edges]`, whose row 0 holds the sources.
    static SparseGraph from_edge_index(const at::Tensor& edge_index, const c10::SymInt& num_nodes,
                                       const OptionalIds& edge_type = {},
                                       const std::optional<c10::SymInt>& num_types = {});

    /// Takes back what `tensors()` gave, in this release or an earlier one.
    static SparseGraph from_tensors(at::TensorList tensors);

    /// The stored form, with the formats derived so far. Its layout is private, and versioned.
    std::vector<at::Tensor> tensors() const;

    /// The same graph on `device`, with the formats derived so far.
    SparseGraph to(at::Device device, bool non_blocking = false) const;

    /// Derives now what forward passes, and with `backward` also all derivatives, can need.
    const SparseGraph& prepare(bool backward = true) const;

    /// What features with `width` numbers per node get. `sweep` is "spmm" for `gspmm` and `rspmm`,
    /// "transposed" for the gradient of their input, or "sddmm" for a dot.
    Schedule schedule(std::int64_t width, at::ScalarType dtype = at::kFloat,
                      std::string_view sweep = "spmm") const;

    /// The same graph with a fixed tile, a fixed number of partitions up to 32, or both. The cost
    /// model chooses what is left out. Sums change only in their rounding.
    SparseGraph with_schedule(std::optional<std::int64_t> tile = {},
                              std::optional<std::int64_t> partitions = {}) const;

    /// The edges for which the bool `mask` is true, in their order. Nothing is sorted again.
    SparseGraph select_edges(const at::Tensor& mask) const;

    /// The edges as listed, by source and by destination. The ids have the type of those that the
    /// graph was built from, and are copies, so an edit does not reach the graph.
    Coo coo() const;
    Compressed csr() const;
    Compressed csc() const;
    /// A copy of the type of each edge, or nothing for a graph without types.
    OptionalIds edge_type() const;

    /// These three count isolated nodes and duplicate edges too.
    c10::SymInt num_src_nodes() const;
    c10::SymInt num_dst_nodes() const;
    c10::SymInt num_edges() const;
    /// Nothing for a graph without types.
    std::optional<c10::SymInt> num_types() const;

private:
    friend struct detail::GraphAccess;

    explicit SparseGraph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

    std::shared_ptr<detail::GraphState> state_;
};

} // namespace keyreduce
