// Generalised SDDMM: out[e] = message(lhs, rhs), where each side is read at the source of the edge
// e, at its destination or at e itself.

#include <algorithm>
#include <array>
#include <vector>

#include <ATen/ops/stack.h>

#include "keyreduce/message_passing.hpp"
#include "torch_ops/message_passing/features.hpp"

namespace keyreduce {
namespace detail {
namespace {

/// Returns the dot product over the last dimension, for each edge. The operands must have the same
/// number of dimensions and the same last dimension.
at::Tensor dot(const Features& features, const Operand& lhs, const Operand& rhs) {
    Sizes trailing;
    for (std::int64_t dim = 1; dim < lhs.tensor.dim(); ++dim) {
        const bool lhs_broadcasts = is_one(lhs.tensor.sym_size(dim));
        const Operand& small = lhs_broadcasts ? lhs : rhs;
        const Operand& large = lhs_broadcasts ? rhs : lhs;
        trailing.push_back(large.tensor.sym_size(dim));
        if (small.axis == Axis::edge && is_one(small.tensor.sym_size(dim)) && trailing.back() > 1) {
            // Broadcasting an edge operand, or its gradient, would take memory for the edges times
            // the whole width. Take the other operand one slice at a time instead.
            const Operand shared{for_repeated_use(small.tensor.squeeze(dim)), small.axis};
            std::vector<at::Tensor> results;
            for (const at::Tensor& slice : large.tensor.unbind(dim)) {
                results.push_back(dot(features, {slice, large.axis}, shared));
            }
            return at::stack(results, dim);
        }
    }
    const Sizes shape{product_of({trailing.data(), trailing.size() - 1}), trailing.back()};
    const auto by_heads = [&](const Operand& side) {
        return Operand{reshaped(expanded(side.tensor, trailing), shape), side.axis};
    };
    const at::Tensor out = edge_product(
        features.product({Formula::mul, {by_heads(lhs), by_heads(rhs)}}, Aggregation::dot));
    trailing.back() = 1;
    return reshaped(out, trailing);
}

} // namespace
} // namespace detail

using namespace detail;

at::Tensor gsddmm(const SparseGraph& graph, std::string_view message,
                  const std::optional<at::Tensor>& lhs, const std::optional<at::Tensor>& rhs,
                  std::string_view lhs_target, std::string_view rhs_target) {
    constexpr std::string_view self = "gsddmm";
    choice_of(message, binary_messages(), {self, "message"});
    const auto side = [&](const std::optional<at::Tensor>& tensor, std::string_view name,
                          std::string_view target, std::string_view target_name) {
        constexpr std::array axes{Axis::src, Axis::dst, Axis::edge};
        const Axis axis = axes.at(choice_of(target, Words{"u", "v", "e"}, {self, target_name}));
        return Feature{{tensor.value_or(at::Tensor()), {self, name}}, axis};
    };
    const Features features(graph, message == "dot" ? view_for_dots : view_set(Axis::edge),
                            sides_of(message, side(lhs, "lhs", lhs_target, "lhs_target"),
                                     side(rhs, "rhs", rhs_target, "rhs_target")));
    const Sizes trailing = features.trailing();
    if (message != "dot") {
        features.check_unambiguous();
        return reshaped(edge_product(features.product(elementwise(message, features, trailing),
                                                      Aggregation::none)),
                        trailing);
    }
    const auto padded = [&](int i) {
        return Operand{with_dims(features[i].tensor, std::max<std::size_t>(trailing.size(), 1)),
                       features[i].axis};
    };
    const Operand left = padded(0);
    const Operand right = padded(1);
    TORCH_CHECK_VALUE(same_size(left.tensor.sym_size(-1), right.tensor.sym_size(-1)),
                      Argument{self, "rhs"}, " must have the last dimension ",
                      left.tensor.sym_size(-1), " of lhs for 'dot', got ",
                      right.tensor.sym_size(-1));
    return dot(features, left, right);
}

} // namespace keyreduce
