// The functions of keyreduce/hag.hpp, and their operators for Python and TorchScript.

#include "keyreduce/hag.hpp"

#include <chrono>
#include <tuple>

#include <ATen/ops/empty.h>

#include "keyreduce/message_passing.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/host.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/graph/access.hpp"
#include "torch_ops/hag/format.hpp"
#include "torch_ops/hag/primitive.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::hag {
namespace {

using namespace detail;

template <class T> std::vector<T> on_host(const at::Tensor& vector) {
    const at::Tensor dense = vector.to(at::kCPU, c10::CppTypeToScalarType<T>::value).contiguous();
    return {dense.const_data_ptr<T>(), dense.const_data_ptr<T>() + dense.numel()};
}

/// Returns the sources of each destination, on the host. They are checked again here, because the
/// search trusts them and the user may have edited the graph.
spmm::Lists lists_of(const Graph& graph) {
    const at::Tensor sources = graph.ids_in(Axis::dst, Axis::src).cpu();
    checked_size(sources, graph.size(Axis::src), "keyreduce.hag.build: the stored ids");
    spmm::Lists lists;
    lists.offsets = on_host<std::int64_t>(
        checked_offsets(graph.offsets(Axis::dst).cpu(), graph.size(Axis::edge),
                        "keyreduce.hag.build: the stored offsets"));
    lists.ids = on_host<std::int32_t>(sources);
    return lists;
}

/// Returns a poll that lets Ctrl-C stop long work.
spmm::Poll signal_poll() {
    using Clock = std::chrono::steady_clock;
    return [last = Clock::now()]() mutable {
        if (Clock::now() - last > std::chrono::milliseconds(50)) {
            host::check_signals();
            last = Clock::now();
        }
    };
}

at::Tensor aggregate_stored(at::TensorList tensors, const at::Tensor& input, std::string_view op) {
    constexpr Argument argument{"hag.aggregate", "input"};
    const Aggregation aggregation = aggregation_of(op, argument.function);
    const StoredHag stored = load_hag(tensors);
    check_floats(input, argument);
    check_row_count(input, argument, stored.graph.size(Axis::src), "the sources");
    check_key_device(tensors.front(), {argument.function, "the HAG"}, input, argument.name);
    const auto trailing = input.sym_sizes().slice(1);
    if (!stored.is_used(product_of(trailing))) {
        return gspmm(GraphAccess::wrap(stored.graph), "copy_lhs", op, input, {});
    }
    if (stored.graph.device() != input.device()) {
        return aggregate(Hag::from_tensors(tensors).to(input.device()), input, op);
    }
    const at::Tensor rows = with_trailing(input, {product_of(trailing)});
    const at::ScalarType type = input.scalar_type();
    const auto through_levels = [&](std::string_view level_op, at::ScalarType result_type) {
        // The dispatcher would load the HAG a second time.
        return is_eager(tensors, rows) ? reduce_levels(stored, rows, level_op, false, result_type)
                                       : hag_reduce(tensors, rows, level_op, false, result_type);
    };
    if (aggregation != Aggregation::mean) {
        return with_trailing(through_levels(op, type), trailing);
    }
    const at::Tensor sums = through_levels("sum", compute_type(type));
    Graph graph = stored.graph;
    graph.build_views(view_set(Axis::dst));
    return with_trailing(
        as_type(sums.div(as_column_for(divisors(graph.degrees(Axis::dst), type), sums)), type),
        trailing);
}

} // namespace

Hag Hag::from_tensors(at::TensorList tensors) {
    load_hag(tensors).graph.check_orders("keyreduce.Hag: the HAG");
    return Hag(tensors.vec());
}

Hag Hag::to(at::Device device, bool non_blocking) const {
    return Hag(moved_to(tensors_, device, non_blocking));
}

c10::SymInt Hag::additions() const { return load_hag(tensors_).additions; }

c10::SymInt Hag::plain_additions() const { return load_hag(tensors_).original_additions; }

c10::SymInt Hag::used_additions() const { return load_hag(tensors_).used_additions; }

SparseGraph Hag::graph() const { return GraphAccess::wrap(load_hag(tensors_).graph); }

Hag build(const SparseGraph& graph, std::optional<std::int64_t> capacity, bool always) {
    constexpr std::string_view self = "hag.build";
    TORCH_CHECK_VALUE(capacity.value_or(0) >= 0, Argument{self, "capacity"},
                      " must not be negative, got ", capacity.value_or(0));
    TORCH_CHECK_VALUE(may_cache(graph.tensors()), Argument{self, "graph"},
                      " must hold real ids, got traced ones. Build the HAG beforehand");
    const std::int64_t sources = graph.num_src_nodes().expect_int();
    const std::int64_t size = sources + (graph.num_dst_nodes() + graph.num_edges()).expect_int();
    TORCH_CHECK_VALUE(std::in_range<std::int32_t>(size), Argument{self, "graph"},
                      " must have fewer than 2**31 nodes and edges together, got ", size);
    const Graph prepared = GraphAccess::get(graph.prepare());
    const spmm::Hag found = spmm::build_hag(lists_of(prepared), static_cast<std::int32_t>(sources),
                                            capacity.value_or(size), always, signal_poll());
    return Hag::from_tensors(store_hag(found, prepared));
}

at::Tensor aggregate(const Hag& hag, const at::Tensor& input, std::string_view op) {
    return aggregate_stored(hag.tensors(), input, op);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    library.def(
        "_check_signals(Tensor on_cpu) -> ()",
        torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, [](const at::Tensor&) {}));
    define_composite(library, "_hag(Tensor[] graph, int? capacity, bool always) -> Tensor[]",
                     [](at::TensorList graph, std::optional<std::int64_t> capacity, bool always) {
                         return std::vector(
                             build(SparseGraph::from_tensors(graph), capacity, always).tensors());
                     });
    // The results are the tensors of the original graph, and an empty tensor `[n, 0]` for each of
    // the three counts of additions.
    define_composite(
        library, "_hag_load(Tensor[] hag) -> (Tensor[], Tensor[])", [](at::TensorList tensors) {
            const StoredHag stored = load_hag(tensors);
            stored.graph.check_orders("keyreduce.Hag: the HAG");
            std::vector<at::Tensor> numbers;
            for (const c10::SymInt& number :
                 {stored.additions, stored.original_additions, stored.used_additions}) {
                numbers.push_back(tensors[0].new_empty_symint({number, 0}));
            }
            return std::tuple(stored.graph.tensors(), numbers);
        });
    define_composite(library, "hag_aggregate(Tensor[] hag, Tensor input, str op=\"sum\") -> Tensor",
                     aggregate_stored);
}

} // namespace keyreduce::hag
