#include "keyreduce/sparse_graph.hpp"

#include <array>
#include <mutex>
#include <string>

#include <ATen/ops/arange.h>
#include <c10/core/InferenceMode.h>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/backend/stream_order.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/graph/access.hpp"
#include "torch_ops/graph/schedule.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce {
namespace detail {

struct GraphState {
    explicit GraphState(Graph given) : graph(std::move(given)) {}

    std::mutex mutex;
    Graph graph;
};

namespace {

/// Returns whether `size` fits in int32. A symbolic size is assumed to fit.
bool fits_int32(const c10::SymInt& size) {
    return std::in_range<std::int32_t>(size.maybe_as_int().value_or(0));
}

/// The caller's description of one axis. It is an id per edge, or offsets if `compressed` is set.
struct End {
    Named given;
    c10::SymInt size;
    Argument size_argument;
    bool compressed = false;
};

/// Does what the primitive `checked_size` does for contiguous ids, in an eager call on the CPU
/// without the dispatcher.
at::Tensor size_after_check(const Named& ids, const c10::SymInt& size) {
    const auto& [tensor, argument] = ids;
    if (size.is_heap_allocated() || tensor.is_neg() || tensor._is_zerotensor() ||
        !is_eager_on_host(tensor)) {
        return checked_size(tensor, size, argument.label());
    }
    cpu_backend().check_ids(tensor, size.expect_int(), argument.label());
    return empty_of_shape(tensor, {size, 0});
}

/// Checks the ids, and returns a `Graph` that shares their memory and has a copy of any offsets. At
/// most one of `src` and `dst` may be compressed.
Graph assemble(End src, End dst, const Named& edge_type, std::optional<c10::SymInt> num_types) {
    const Argument types_argument{edge_type.argument.function, "num_types"};
    TORCH_CHECK_VALUE(edge_type.tensor.defined() || !num_types, types_argument,
                      " must come with edge_type, got it alone");
    End type{edge_type, 0, types_argument};
    std::vector<std::pair<Axis, End*>> ends{{Axis::src, &src}, {Axis::dst, &dst}};
    if (edge_type.tensor.defined()) {
        ends.emplace_back(Axis::type, &type);
    }
    check_count(src.size, src.size_argument);
    check_count(dst.size, dst.size_argument);
    const Named& listed = src.compressed ? dst.given : src.given;
    for (const auto& [axis, end] : ends) {
        end->given.tensor = as_index(end->given.tensor, end->given.argument).contiguous();
    }
    const c10::SymInt edges = listed.tensor.sym_size(0);
    for (const auto& [axis, end] : ends) {
        const auto& [tensor, argument] = end->given;
        TORCH_CHECK_VALUE(tensor.device() == listed.tensor.device(), argument, " must be on ",
                          listed.tensor.device(), " like ", listed.argument.bare(), ", got ",
                          tensor.device());
        if (end->compressed) {
            TORCH_CHECK_VALUE(same_size(tensor.sym_size(0), end->size + 1), argument, " must have ",
                              end->size + 1, " offsets for ", end->size, " nodes, got ",
                              tensor.sym_size(0));
        } else {
            check_row_count(tensor, argument, edges, listed.argument.bare());
        }
    }
    if (num_types) {
        type.size = *std::move(num_types);
    } else if (edge_type.tensor.defined() && !TORCH_GUARD_OR_FALSE(edges.sym_eq(0))) {
        // All arithmetic is done on tensors before `item` reads the number, because a trace needs a
        // size that depends on the data to be exactly the value that was read.
        const at::Tensor greatest = type.given.tensor.max().to(at::kLong);
        type.size = greatest.clamp(0, max_count).add(1).item().toSymInt();
        TORCH_CHECK_VALUE(type.size.maybe_as_int().value_or(0) <= max_count, edge_type.argument,
                          " must be less than 2**48, the limit of num_types, got ",
                          greatest.item<std::int64_t>());
        type.size_argument.name = "num_types, which defaults to max(edge_type) + 1,";
    }
    check_count(type.size, types_argument);

    // The marker records the type in which ids are handed back. It takes that type from the tensor
    // that holds the number of sources.
    const auto is_narrow = [](const End& end) {
        return end.given.tensor.scalar_type() == at::kInt && fits_int32(end.size);
    };
    const bool narrow = is_narrow(src) && is_narrow(dst) && fits_int32(edges);
    at::Tensor sizes[3];
    for (const auto& [axis, end] : ends) {
        auto& [tensor, argument] = end->given;
        if (end->compressed) {
            tensor = checked_offsets(tensor, edges, argument.label());
        } else {
            check_memory(end->size, end->size_argument, tensor);
        }
        sizes[static_cast<int>(axis)] = end->compressed ? empty_of_shape(tensor, {end->size, 0})
                                                        : size_after_check(end->given, end->size);
    }
    const auto& [sources, destinations, types] = sizes;
    Graph graph(as_type(sources, narrow ? at::kInt : at::kLong), destinations, types, edges);
    for (const auto& [axis, end] : ends) {
        if (end->compressed) {
            graph.set_offsets(axis, end->given.tensor);
        } else {
            graph.set_ids(axis, end->given.tensor);
        }
    }
    return graph;
}

/// Returns `graph` with copies of its ids, so that an edit by the caller cannot reach them.
Graph with_own_ids(Graph graph) {
    graph.copy_ids();
    return graph;
}

Graph graph_of_arguments(const std::pair<c10::SymInt, c10::SymInt>& size,
                         const std::array<Named, 4>& ids, const Named& edge_type,
                         const std::optional<c10::SymInt>& num_types) {
    std::vector<std::string_view> given;
    for (const Named& one : ids) {
        if (one.tensor.defined()) {
            given.push_back(one.argument.name);
        }
    }
    const auto& [src_ids, dst_ids, csrc_ids, cdst_ids] = ids;
    const bool csr = csrc_ids.tensor.defined();
    const bool csc = cdst_ids.tensor.defined();
    const End src{csr ? csrc_ids : src_ids, size.first, {"SparseGraph", "size", 0}, csr};
    const End dst{csc ? cdst_ids : dst_ids, size.second, {"SparseGraph", "size", 1}, csc};
    TORCH_CHECK_VALUE(
        given.size() == 2 && src.given.tensor.defined() && dst.given.tensor.defined() &&
            !(csr && csc),
        "keyreduce.SparseGraph: the edges must be src_ids and dst_ids (COO), cdst_ids "
        "and src_ids (CSC), or csrc_ids and dst_ids (CSR), got ",
        given.empty() ? "none" : c10::Join(" and ", given));
    return with_own_ids(assemble(src, dst, edge_type, num_types));
}

/// Returns the type of the ids that `graph` was built from, which is the type of its marker.
at::ScalarType id_type(const Graph& graph) { return graph.tensors().front().scalar_type(); }

Compressed compressed(const SparseGraph& sparse, Axis view, Axis other) {
    const Graph graph = GraphAccess::get(sparse, view_set(view));
    const at::Tensor& offsets = graph.offsets(view);
    const at::Tensor edge_ids =
        graph.compact(view) ? at::arange(graph.size(Axis::edge), offsets.options().dtype(at::kLong))
                            : graph.order(view);
    const at::ScalarType type = id_type(graph);
    return {handed_out(offsets, type), handed_out(graph.ids_in(view, other), type),
            handed_out(edge_ids, type)};
}

at::Tensor degrees_of(const SparseGraph& sparse, Axis view) {
    return as_type(GraphAccess::get(sparse, view_set(view)).degrees(view), at::kLong);
}

} // namespace

SparseGraph graph_of_argument(at::TensorList argument) {
    return GraphAccess::wrap(Graph::from_tensors(argument));
}

Graph graph_of_edge_index(const Named& edge_index, int src_row, const c10::SymInt& nodes,
                          const Named& edge_type, const std::optional<c10::SymInt>& num_types) {
    const auto& [tensor, argument] = edge_index;
    check_rows(tensor, argument);
    TORCH_CHECK_VALUE(tensor.dim() == 2 && same_size(tensor.sym_size(0), 2), argument,
                      " must have the shape [2, edges], got ", tensor.sym_sizes());
    const auto end = [&](int row) {
        return End{{edge_index.tensor.select(0, row), edge_index.argument[row]},
                   nodes,
                   {edge_index.argument.function, "num_nodes"}};
    };
    return assemble(end(src_row), end(1 - src_row), edge_type, num_types);
}

SparseGraph GraphAccess::wrap(Graph graph) {
    return SparseGraph(std::make_shared<GraphState>(std::move(graph)));
}

Graph GraphAccess::get(const SparseGraph& graph, ViewSet wanted, std::int64_t row_bytes) {
    GraphState& state = *graph.state_;
    std::unique_lock lock(state.mutex);
    await_views(state.graph.tensors());
    if (wanted == 0) {
        return state.graph;
    }
    wanted = with_dot_view(state.graph, wanted);
    if (may_cache(state.graph.tensors())) {
        if (has_all(state.graph, wanted)) {
            return state.graph;
        }
        // A view that is built in inference mode may serve training later, so it must consist of
        // normal tensors.
        const c10::InferenceMode normal_tensors(false);
        Graph fuller = state.graph;
        fuller.build_views(wanted);
        cache_partitions(fuller, wanted, row_bytes);
        publish_views(fuller.tensors());
        state.graph = std::move(fuller);
        return state.graph;
    }
    Graph result = state.graph;
    lock.unlock();
    result.build_views(wanted);
    return result;
}

} // namespace detail

using detail::Axis;
using detail::GraphAccess;
using detail::view_set;

SparseGraph::SparseGraph(const std::pair<c10::SymInt, c10::SymInt>& size,
                         const OptionalIds& src_ids, const OptionalIds& dst_ids,
                         const OptionalIds& csrc_ids, const OptionalIds& cdst_ids,
                         const OptionalIds& edge_type,
                         const std::optional<c10::SymInt>& num_types) {
    const auto named = [](const OptionalIds& ids, std::string_view name) {
        return detail::Named{ids.value_or(at::Tensor()), {"SparseGraph", name}};
    };
    state_ = std::make_shared<detail::GraphState>(
        detail::graph_of_arguments(size,
                                   {named(src_ids, "src_ids"), named(dst_ids, "dst_ids"),
                                    named(csrc_ids, "csrc_ids"), named(cdst_ids, "cdst_ids")},
                                   named(edge_type, "edge_type"), num_types));
}

SparseGraph SparseGraph::from_edge_index(const at::Tensor& edge_index, const c10::SymInt& num_nodes,
                                         const OptionalIds& edge_type,
                                         const std::optional<c10::SymInt>& num_types) {
    constexpr std::string_view self = "SparseGraph.from_edge_index";
    return GraphAccess::wrap(detail::with_own_ids(detail::graph_of_edge_index(
        {edge_index, {self, "edge_index"}}, 0, num_nodes,
        {edge_type.value_or(at::Tensor()), {self, "edge_type"}}, num_types)));
}

SparseGraph SparseGraph::from_tensors(at::TensorList tensors) {
    detail::Graph graph = detail::Graph::from_tensors(tensors);
    graph.check_orders("keyreduce.SparseGraph: the graph");
    return GraphAccess::wrap(std::move(graph));
}

std::vector<at::Tensor> SparseGraph::tensors() const { return GraphAccess::get(*this).tensors(); }

SparseGraph SparseGraph::to(at::Device device, bool non_blocking) const {
    return GraphAccess::wrap(GraphAccess::get(*this).to(device, non_blocking));
}

const SparseGraph& SparseGraph::prepare(bool backward) const {
    const detail::ViewSet forward = view_set(Axis::dst) | view_set(Axis::edge);
    detail::Graph graph = GraphAccess::get(
        *this, forward | (backward ? view_set(Axis::src) | view_set(Axis::type) : 0),
        detail::wide_row_bytes);
    graph.widen_offsets();
    detail::publish_views(graph.tensors());
    // The views are cached even inside a trace, because that is what the caller asked for.
    const std::scoped_lock lock(state_->mutex);
    state_->graph = std::move(graph);
    return *this;
}

Schedule SparseGraph::schedule(std::int64_t width, at::ScalarType dtype,
                               std::string_view sweep) const {
    constexpr std::string_view self = "SparseGraph.schedule";
    constexpr std::array<std::string_view, 3> sweeps{"spmm", "transposed", "sddmm"};
    detail::choice_of(sweep, sweeps, {self, "sweep"});
    detail::check_count(width, {self, "width"});
    detail::check_float_type(dtype, {self, "dtype"});
    const detail::Graph graph = GraphAccess::get(*this);
    const Axis summed = sweep == "transposed" ? Axis::src : Axis::dst;
    const auto [tile, partitions] = detail::schedule_of(
        graph, sweep == "sddmm" ? detail::dot_view(graph) : summed,
        {width, static_cast<std::int64_t>(c10::elementSize(dtype)), sweep == "sddmm"});
    return {tile == 0 ? width : tile, partitions};
}

SparseGraph SparseGraph::with_schedule(std::optional<std::int64_t> tile,
                                       std::optional<std::int64_t> partitions) const {
    const auto check = [](std::optional<std::int64_t> given, std::string_view name,
                          std::int64_t most) {
        TORCH_CHECK_VALUE(given.value_or(1) >= 1 && given.value_or(1) <= most,
                          detail::Argument{"SparseGraph.with_schedule", name},
                          " must be None or from 1 to ", most, ", got ", given.value_or(1));
        return given.value_or(0);
    };
    detail::Graph graph = GraphAccess::get(*this);
    graph.fix_schedule({check(tile, "tile", INT32_MAX),
                        check(partitions, "partitions", detail::spmm::max_partitions)});
    return GraphAccess::wrap(std::move(graph));
}

SparseGraph SparseGraph::select_edges(const at::Tensor& mask) const {
    constexpr detail::Argument argument{"SparseGraph.select_edges", "mask"};
    detail::check_rows(mask, argument);
    TORCH_CHECK_TYPE(mask.scalar_type() == at::kBool, argument, " must be bool, got ",
                     detail::type_name(mask.scalar_type()));
    TORCH_CHECK_VALUE(mask.dim() == 1, argument, " must have one dimension, got the shape ",
                      mask.sym_sizes());
    detail::check_row_count(mask, argument, num_edges(), "the edges");
    const detail::Graph graph =
        GraphAccess::get(*this, view_set(Axis::src) | view_set(Axis::dst) | view_set(Axis::type));
    return GraphAccess::wrap(graph.select(mask.to(graph.device())));
}

SparseGraph SparseGraph::reverse() const {
    return GraphAccess::wrap(GraphAccess::get(*this).reversed());
}

at::Tensor SparseGraph::in_degrees() const { return detail::degrees_of(*this, Axis::dst); }

at::Tensor SparseGraph::out_degrees() const { return detail::degrees_of(*this, Axis::src); }

Coo SparseGraph::coo() const {
    const detail::Graph graph = GraphAccess::get(*this, view_set(Axis::edge));
    const at::ScalarType type = detail::id_type(graph);
    return {detail::handed_out(graph.ids(Axis::src), type),
            detail::handed_out(graph.ids(Axis::dst), type)};
}

Compressed SparseGraph::csr() const { return detail::compressed(*this, Axis::src, Axis::dst); }

Compressed SparseGraph::csc() const { return detail::compressed(*this, Axis::dst, Axis::src); }

SparseGraph::OptionalIds SparseGraph::edge_type() const {
    const detail::Graph graph = GraphAccess::get(*this);
    return graph.has(Axis::type) ? OptionalIds(detail::handed_out(graph.ids(Axis::type)))
                                 : std::nullopt;
}

c10::SymInt SparseGraph::num_src_nodes() const { return GraphAccess::get(*this).size(Axis::src); }

c10::SymInt SparseGraph::num_dst_nodes() const { return GraphAccess::get(*this).size(Axis::dst); }

c10::SymInt SparseGraph::num_edges() const { return GraphAccess::get(*this).size(Axis::edge); }

std::optional<c10::SymInt> SparseGraph::num_types() const {
    const detail::Graph graph = GraphAccess::get(*this);
    return graph.has(Axis::type) ? std::optional(graph.size(Axis::type)) : std::nullopt;
}

} // namespace keyreduce
