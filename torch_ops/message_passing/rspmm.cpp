// Relational SpMM: out[v] = op over the edges e = (u, t, v) of weight[e] * message(input[u],
// relation[t]).

#include <array>
#include <utility>
#include <vector>

#include <ATen/ops/cat.h>

#include "keyreduce/message_passing.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/graph/access.hpp"
#include "torch_ops/message_passing/features.hpp"

namespace keyreduce {
namespace detail {
namespace {

/// Builds the complex product of the input x and the relation r, as the formula `a * b + c * d`.
/// The last dimension holds the real half and then the imaginary half, so
///
///   x r = [x_re, x_im] * [r_re, r_re] + [x_im, x_re] * [-r_im, r_im]
Message rotation(const Features& features, const Sizes& trailing) {
    const Argument argument{"rspmm", "input"};
    TORCH_CHECK_VALUE(!trailing.empty() && same_size(trailing.back() % 2, 0), argument,
                      " must have an even last dimension for 'rotate', got the shape ",
                      features[0].tensor.sym_sizes());
    for (const int i : {0, 1}) {
        const at::Tensor& tensor = features[i].tensor;
        TORCH_CHECK_VALUE(
            tensor.dim() > 1 && same_size(tensor.sym_size(-1), trailing.back()), argument,
            " and relation must have the same last dimension for 'rotate', got the shapes ",
            features[0].tensor.sym_sizes(), " and ", features[1].tensor.sym_sizes());
    }
    const c10::SymInt half = trailing.back() / 2;
    // Each side is used twice, and the two shares of its gradient must not be added in 16 bits.
    const at::ScalarType compute_dtype = compute_type(features[0].tensor.scalar_type());
    const at::Tensor input = as_type(features[0].tensor, compute_dtype);
    const at::Tensor relation = as_type(features[1].tensor, compute_dtype);
    const auto real = [&](const at::Tensor& x) { return x.narrow_symint(-1, 0, half); };
    const auto imaginary = [&](const at::Tensor& x) { return x.narrow_symint(-1, half, half); };
    const auto joined = [&](const at::Tensor& first, const at::Tensor& second, Axis axis) {
        return as_one_head({at::cat({first, second}, -1), axis}, trailing);
    };
    return {Formula::mul_add,
            {as_one_head({input, Axis::src}, trailing),
             joined(real(relation), real(relation), Axis::type),
             joined(imaginary(input), real(input), Axis::src),
             joined(imaginary(relation).neg(), imaginary(relation), Axis::type)}};
}

/// Returns the edge product that computes `rspmm`, and the trailing shape of its result.
std::pair<EdgeProduct, Sizes> relational(std::string_view function, const SparseGraph& graph,
                                         const at::Tensor& relation, const at::Tensor& input,
                                         const at::Tensor& edge_weight, std::string_view message,
                                         Aggregation aggregation) {
    std::vector<Feature> given{{{input, {function, "input"}}, Axis::src},
                               {{relation, {function, "relation"}}, Axis::type}};
    if (edge_weight.defined()) {
        const Argument argument{function, "edge_weight"};
        check_rows(edge_weight, argument);
        TORCH_CHECK_VALUE(is_one(product_of(edge_weight.sym_sizes().slice(1))), argument,
                          " must have one number per edge, got the shape ",
                          edge_weight.sym_sizes());
        given.push_back({{edge_weight, argument}, Axis::edge});
    }
    const Features features(graph, view_set(Axis::dst), given);
    Sizes trailing = features.trailing();
    if (message != "rotate") {
        features.check_unambiguous();
    }
    Message built = message == "rotate" ? rotation(features, trailing)
                                        : elementwise(message, features, trailing);
    if (edge_weight.defined()) {
        built.scale = {reshaped(features[2].tensor, {1, 1}), Axis::edge};
    }
    return {features.product(std::move(built), aggregation), std::move(trailing)};
}

} // namespace
} // namespace detail

using namespace detail;

at::Tensor rspmm(const SparseGraph& graph, const at::Tensor& relation, const at::Tensor& input,
                 const std::optional<at::Tensor>& edge_weight, std::string_view message,
                 std::string_view op) {
    constexpr std::string_view self = "rspmm";
    choice_of(message, Words{"mul", "add", "rotate"}, {self, "message"});
    TORCH_CHECK_VALUE(graph.num_types(), Argument{self, "graph"},
                      " must have an edge_type, got one without. gspmm needs none");
    const auto [product, trailing] =
        relational(self, graph, relation, input, edge_weight.value_or(at::Tensor()), message,
                   aggregation_of(op, self));
    return reshaped(edge_product(product), trailing);
}

at::Tensor generalized_rspmm(const at::Tensor& edge_index, const at::Tensor& edge_type,
                             const at::Tensor& edge_weight, const at::Tensor& relation,
                             const at::Tensor& input, std::string_view sum, std::string_view mul) {
    constexpr std::string_view self = "generalized_rspmm";
    constexpr std::array aggregations{Aggregation::sum, Aggregation::min, Aggregation::max};
    const Aggregation aggregation =
        aggregations.at(choice_of(sum, Words{"add", "min", "max"}, {self, "sum"}));
    choice_of(mul, Words{"mul", "add"}, {self, "mul"});
    check_floats(input, {self, "input"});
    check_floats(relation, {self, "relation"});
    Graph edges = graph_of_edge_index({edge_index, {self, "edge_index"}}, 1, input.sym_size(0),
                                      {edge_type, {self, "edge_type"}}, relation.sym_size(0));
    if (autograd::requires_grad({edge_weight, relation, input})) {
        // The caller may reuse its ids before the backward pass.
        edges.copy_ids();
    }
    // This graph serves a single call, in which partitions would not repay the cost of building
    // them.
    edges.fix_schedule({.partitions = 1});
    const SparseGraph graph = GraphAccess::wrap(std::move(edges));
    auto [product, trailing] =
        relational(self, graph, relation, input, edge_weight, mul, aggregation);
    if (aggregation != Aggregation::sum) {
        product.empty = (aggregation == Aggregation::min ? 1 : -1) * largest_finite(product.type);
    }
    product.shares_ties = false;
    return reshaped(edge_product(product), trailing);
}

} // namespace keyreduce
