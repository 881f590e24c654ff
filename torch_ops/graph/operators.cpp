// The methods of `SparseGraph` as operators, for Python and TorchScript.

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/graph/access.hpp"
#include "torch_ops/graph/schedule.hpp"

namespace keyreduce::detail {
namespace {

using Tensors = std::vector<at::Tensor>;
using OptionalTensor = std::optional<at::Tensor>;

constexpr auto graph_of = graph_of_argument;

/// Returns the graph with the `wanted` views, if they may be cached now, and the set of all views
/// that Python need not ask for again.
std::pair<Graph, ViewSet> kept(const SparseGraph& sparse, ViewSet wanted, std::int64_t row_bytes) {
    if (const Graph graph = GraphAccess::get(sparse); !may_cache(graph.tensors())) {
        return {graph, graph.cached_views()};
    }
    const Graph graph = GraphAccess::get(sparse, wanted, row_bytes);
    const ViewSet dots = has_all(graph, view_set(dot_view(graph))) ? view_for_dots : 0;
    return {graph, graph.cached_views() | ready_partitions(graph) | dots};
}

/// Returns the tensors of a graph whose real counterpart may have more views than it has in a
/// trace. A trace tells tensors apart by identity, so there each part must be a tensor of its own,
/// and neither another part nor one of the operator's arguments.
Tensors distinct_parts(const SparseGraph& graph) {
    Tensors parts = graph.tensors();
    if (!is_concrete(parts.front())) {
        for (at::Tensor& part : parts) {
            part = part.alias();
        }
    }
    return parts;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_composite(library,
                     "_graph(SymInt num_src, SymInt num_dst, Tensor? src_ids, Tensor? dst_ids,"
                     " Tensor? csrc_ids, Tensor? cdst_ids, Tensor? edge_type, SymInt? num_types)"
                     " -> Tensor[]",
                     [](c10::SymInt num_src, c10::SymInt num_dst, const OptionalTensor& src_ids,
                        const OptionalTensor& dst_ids, const OptionalTensor& csrc_ids,
                        const OptionalTensor& cdst_ids, const OptionalTensor& edge_type,
                        std::optional<c10::SymInt> num_types) {
                         return SparseGraph({std::move(num_src), std::move(num_dst)}, src_ids,
                                            dst_ids, csrc_ids, cdst_ids, edge_type, num_types)
                             .tensors();
                     });
    define_composite(library,
                     "_graph_of_edge_index(Tensor edge_index, SymInt num_nodes, Tensor? edge_type,"
                     " SymInt? num_types) -> Tensor[]",
                     [](const at::Tensor& edge_index, c10::SymInt num_nodes,
                        const OptionalTensor& edge_type, std::optional<c10::SymInt> num_types) {
                         return SparseGraph::from_edge_index(edge_index, num_nodes, edge_type,
                                                             num_types)
                             .tensors();
                     });
    define_composite(library, "_graph_load(Tensor[] graph) -> Tensor[]", [](at::TensorList graph) {
        return SparseGraph::from_tensors(graph).tensors();
    });
    // An operator cannot change its arguments, so Python caches views through this one.
    define_composite(library,
                     "_graph_keep(Tensor[] graph, int wanted, int row_bytes) -> (Tensor[], int)",
                     [](at::TensorList tensors, ViewSet wanted, std::int64_t row_bytes) {
                         const auto [graph, ready] = kept(graph_of(tensors), wanted, row_bytes);
                         return std::tuple(graph.tensors(), ready);
                     });
    define_composite(
        library,
        "_graph_schedule(Tensor[] graph, int width, ScalarType dtype, str sweep) -> (int, int)",
        [](at::TensorList graph, std::int64_t width, at::ScalarType dtype, std::string_view sweep) {
            const Schedule schedule = graph_of(graph).schedule(width, dtype, sweep);
            return std::tuple(schedule.tile, schedule.partitions);
        });
    define_composite(library,
                     "_graph_with_schedule(Tensor[] graph, int? tile, int? partitions) -> Tensor[]",
                     [](at::TensorList graph, std::optional<std::int64_t> tile,
                        std::optional<std::int64_t> partitions) {
                         return distinct_parts(graph_of(graph).with_schedule(tile, partitions));
                     });
    define_composite(library, "_graph_prepare(Tensor[] graph, bool backward) -> Tensor[]",
                     [](at::TensorList graph, bool backward) {
                         return distinct_parts(graph_of(graph).prepare(backward));
                     });
    define_composite(library, "_graph_select(Tensor[] graph, Tensor mask) -> Tensor[]",
                     [](at::TensorList graph, const at::Tensor& mask) {
                         return distinct_parts(graph_of(graph).select_edges(mask));
                     });
    define_composite(
        library, "_graph_reverse(Tensor[] graph) -> Tensor[]",
        [](at::TensorList graph) { return distinct_parts(graph_of(graph).reverse()); });
    define_composite(library, "_graph_degrees(Tensor[] graph, bool of_sources) -> Tensor",
                     [](at::TensorList graph, bool of_sources) {
                         return of_sources ? graph_of(graph).out_degrees()
                                           : graph_of(graph).in_degrees();
                     });
    define_composite(library, "_graph_coo(Tensor[] graph) -> (Tensor, Tensor)",
                     [](at::TensorList graph) {
                         const Coo coo = graph_of(graph).coo();
                         return std::tuple(coo.src_ids, coo.dst_ids);
                     });
    define_composite(
        library, "_graph_compressed(Tensor[] graph, bool by_source) -> (Tensor, Tensor, Tensor)",
        [](at::TensorList graph, bool by_source) {
            const Compressed form = by_source ? graph_of(graph).csr() : graph_of(graph).csc();
            return std::tuple(form.offsets, form.ids, form.edge_ids);
        });
    // The result is an empty list for a graph without types, because a trace cannot record an
    // optional result.
    define_composite(library, "_graph_edge_type(Tensor[] graph) -> Tensor[]",
                     [](at::TensorList graph) {
                         const OptionalTensor types = graph_of(graph).edge_type();
                         return types ? Tensors{*types} : Tensors{};
                     });
    // The result is empty tensors `[n, 0]` for the sources, the destinations, the edges and, if the
    // graph has any, the types.
    define_composite(
        library, "_graph_sizes(Tensor[] graph) -> Tensor[]", [](at::TensorList tensors) {
            const Graph graph = Graph::from_tensors(tensors);
            Tensors sizes;
            for (const Axis axis : {Axis::src, Axis::dst, Axis::edge, Axis::type}) {
                if (graph.has(axis)) {
                    sizes.push_back(tensors[0].new_empty_symint({graph.size(axis), 0}));
                }
            }
            return sizes;
        });
}

} // namespace keyreduce::detail
