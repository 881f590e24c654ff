// Generalised SpMM: out[v] = op over the edges e = (u, v) of message(node_data[u], edge_data[e]).

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "keyreduce/message_passing.hpp"
#include "torch_ops/message_passing/features.hpp"

namespace keyreduce {
namespace detail {
namespace {

/// Computes `gspmm` for edge data that broadcasts against the node data. Expanding the edge data
/// would take memory for the edges times the whole width. Instead, the dimensions that the edge
/// data has become the heads, and the edge data is one number per head. `edge_shape` is its
/// trailing shape, padded to the length of `trailing`.
at::Tensor gspmm_by_heads(Formula formula, Aggregation aggregation, const Features& features,
                          const Sizes& trailing, c10::SymIntArrayRef edge_shape) {
    at::DimVector dims(trailing.size() + 1);
    std::iota(dims.begin(), dims.end(), 0);
    const auto is_head = [&](std::int64_t dim) { return !is_one(edge_shape[dim - 1]); };
    const bool in_order = std::is_partitioned(dims.begin() + 1, dims.end(), is_head);
    const auto* const shared = in_order
                                   ? std::partition_point(dims.begin() + 1, dims.end(), is_head)
                                   : std::stable_partition(dims.begin() + 1, dims.end(), is_head);
    const at::Tensor whole = expanded(features[0].tensor, trailing);
    const at::Tensor nodes = in_order ? whole : whole.permute(dims);
    const c10::SymInt heads = product_of(edge_shape);
    const c10::SymInt width = product_of(nodes.sym_sizes().slice(shared - dims.begin()));

    Message message{formula, {{reshaped(nodes, {heads, width}), Axis::src}}};
    const Operand per_head{reshaped(features[1].tensor, {heads, 1}), Axis::edge};
    if (formula == Formula::mul) {
        message.scale = per_head;
    } else {
        message.operands.push_back(per_head);
    }
    at::Tensor out = reshaped(edge_product(features.product(std::move(message), aggregation)),
                              nodes.sym_sizes().slice(1));
    if (in_order) {
        return out;
    }
    std::vector<std::int64_t> back(dims.size());
    for (std::size_t i = 0; i < dims.size(); ++i) {
        back[dims[i]] = static_cast<std::int64_t>(i);
    }
    return out.permute(back).contiguous();
}

} // namespace
} // namespace detail

using namespace detail;

at::Tensor gspmm(const SparseGraph& graph, std::string_view message, std::string_view op,
                 const std::optional<at::Tensor>& node_data,
                 const std::optional<at::Tensor>& edge_data) {
    constexpr std::string_view self = "gspmm";
    choice_of(message, binary_messages().first(binary_messages().size() - 1), {self, "message"});
    const Aggregation aggregation = aggregation_of(op, self);
    const at::Tensor none;
    const Features features(
        graph, view_set(Axis::dst),
        sides_of(message, {{node_data.value_or(none), {self, "node_data"}}, Axis::src},
                 {{edge_data.value_or(none), {self, "edge_data"}}, Axis::edge}));
    const Sizes trailing = features.trailing();
    features.check_unambiguous();
    if (!message.starts_with("copy")) {
        const c10::SymIntArrayRef given = features[1].tensor.sym_sizes().slice(1);
        Sizes padded(trailing.size(), 1);
        std::ranges::copy_backward(given, padded.end());
        if (padded != trailing) {
            return gspmm_by_heads(formula_of(message), aggregation, features, trailing, padded);
        }
    }
    return reshaped(
        edge_product(features.product(elementwise(message, features, trailing), aggregation)),
        trailing);
}

} // namespace keyreduce
