#include "keyreduce/message_passing.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/graph/access.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce {
namespace detail {
namespace {

using Words = std::initializer_list<std::string_view>;

/// A tensor of the user's, and what its rows stand for.
struct Feature {
    Named named;
    Axis axis;
};

/// The bytes in a row of nodes on the CPU, or else 0.
std::int64_t gathered_bytes(const Operand& operand) {
    const auto columns = product_of(operand.tensor.sym_sizes().slice(1)).maybe_as_int();
    return operand.axis == Axis::edge || !operand.tensor.is_cpu()
               ? 0
               : columns.value_or(0) * operand.tensor.element_size();
}

/// The features of one call, checked against the graph and each other, and of one type.
class Features {
public:
    /// `sweep` is what the forward pass needs derived.
    Features(const SparseGraph& sparse, Derived sweep, const std::vector<Feature>& features)
        : graph_(GraphAccess::get(sparse)) {
        constexpr std::array owners{"the sources", "the destinations", "the types", "the edges"};
        std::vector<Named> all;
        for (const auto& [named, axis] : features) {
            const auto& [tensor, argument] = named;
            check_floats(tensor, argument);
            // A relation may have rows for types that no edge has.
            if (axis != Axis::type ||
                !TORCH_GUARD_OR_TRUE(tensor.sym_size(0).sym_ge(graph_.size(axis)))) {
                check_row_count(tensor, argument, graph_.size(axis),
                                owners.at(static_cast<int>(axis)));
            }
            check_key_device(graph_.tensors().front(), {argument.function, "the graph"}, tensor,
                             argument.name);
            all.push_back(named);
            sweep |= c10::GradMode::is_enabled() && tensor.requires_grad() ? derived(axis) : 0;
        }
        const std::vector<at::Tensor> tensors = of_one_type(all);
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            const Axis axis = features[i].axis;
            operands_.push_back({axis == Axis::type
                                     ? tensors[i].narrow_symint(0, 0, graph_.size(axis))
                                     : tensors[i],
                                 axis});
            arguments_.push_back(all[i].argument);
        }
        graph_ = GraphAccess::get(sparse, sweep, gathered_bytes(operands_[0]))
                     .to(tensors.front().device());
    }

    const Operand& operator[](std::size_t i) const { return operands_[i]; }
    const Graph& graph() const { return graph_; }

    /// What the first two features broadcast to, behind their rows.
    Sizes trailing() const {
        Sizes result = operands_[0].tensor.sym_sizes().slice(1).vec();
        if (operands_.size() == 1) {
            return result;
        }
        const auto other = operands_[1].tensor.sym_sizes().slice(1);
        result.insert(result.begin(), std::max(other.size(), result.size()) - result.size(), 1);
        auto size = result.rbegin();
        for (auto given = other.rbegin(); given != other.rend(); ++given, ++size) {
            *size = is_one(*size) ? *given : *size;
            TORCH_CHECK_VALUE(is_one(*given) || same_size(*size, *given), arguments_[1],
                              " must broadcast against the shape ", operands_[0].tensor.sym_sizes(),
                              " of ", arguments_[0].name, " behind the rows, got ",
                              operands_[1].tensor.sym_sizes());
        }
        return result;
    }

    EdgeProduct product(Message message, Gather gather) const {
        const bool per_edge = gather == Gather::each || gather == Gather::dot;
        return {.graph = graph_,
                .message = std::move(message),
                .gather = gather,
                .target = per_edge ? Axis::edge : Axis::dst,
                .type = operands_[0].tensor.scalar_type()};
    }

private:
    Graph graph_;
    std::vector<Operand> operands_;
    std::vector<Argument> arguments_;
};

/// `tensor` with ones in front of its trailing shape, so that this has `dims` dimensions.
at::Tensor with_dims(at::Tensor tensor, std::size_t dims) {
    while (std::cmp_less_equal(tensor.dim(), dims)) {
        tensor = tensor.unsqueeze(1);
    }
    return tensor;
}

/// Prepares a tensor that is about to be used several times. Autograd adds the shares of its
/// gradient in the tensor's own type, so a 16-bit tensor that may get a gradient becomes float32.
at::Tensor for_repeated_use(const at::Tensor& tensor) {
    // A batch under vmap does not tell whether it requires a gradient.
    const bool trained =
        c10::GradMode::is_enabled() && (tensor.requires_grad() || at::isTensorSubclassLike(tensor));
    return trained ? as_type(tensor, arithmetic_type(tensor.scalar_type())) : tensor;
}

at::Tensor expanded(const at::Tensor& tensor, Sizes trailing) {
    const std::size_t dims = trailing.size();
    trailing.insert(trailing.begin(), tensor.sym_size(0));
    const at::Tensor padded = with_dims(tensor, dims);
    return padded.sym_sizes() == c10::SymIntArrayRef(trailing)
               ? padded
               : for_repeated_use(padded).expand_symint(trailing);
}

/// `operand`, broadcast to `trailing`, as one head.
Operand flat(const Operand& operand, const Sizes& trailing) {
    return {with_trailing(expanded(operand.tensor, trailing), {1, product_of(trailing)}),
            operand.axis};
}

Message elementwise(std::string_view message, const Features& features, const Sizes& trailing) {
    if (message.starts_with("copy")) {
        return {Formula::mul, {flat(features[0], trailing)}};
    }
    return {formula_of(message), {flat(features[0], trailing), flat(features[1], trailing)}};
}

/// Two products whose sum is the complex one, with the halves that change places swapped up front.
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
    const at::ScalarType wide = arithmetic_type(features[0].tensor.scalar_type());
    const at::Tensor input = as_type(features[0].tensor, wide);
    const at::Tensor relation = as_type(features[1].tensor, wide);
    const auto real = [&](const at::Tensor& x) { return x.narrow_symint(-1, 0, half); };
    const auto imaginary = [&](const at::Tensor& x) { return x.narrow_symint(-1, half, half); };
    const auto joined = [&](const at::Tensor& first, const at::Tensor& second, Axis axis) {
        return flat({at::cat({first, second}, -1), axis}, trailing);
    };
    return {Formula::mul_add,
            {flat({input, Axis::src}, trailing), joined(real(relation), real(relation), Axis::type),
             joined(imaginary(input), real(input), Axis::src),
             joined(imaginary(relation).neg(), imaginary(relation), Axis::type)}};
}

/// The product behind `rspmm`, and the trailing shape of its result.
std::pair<EdgeProduct, Sizes> relational(std::string_view function, const SparseGraph& graph,
                                         const at::Tensor& relation, const at::Tensor& input,
                                         const at::Tensor& edge_weight, std::string_view message,
                                         Gather gather) {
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
    const Features features(graph, derived(Axis::dst), given);
    Sizes trailing = features.trailing();
    Message built = message == "rotate" ? rotation(features, trailing)
                                        : elementwise(message, features, trailing);
    if (edge_weight.defined()) {
        built.scale = {with_trailing(features[2].tensor, {1, 1}), Axis::edge};
    }
    return {features.product(std::move(built), gather), std::move(trailing)};
}

/// The messages of `gsddmm`. `gspmm` has all but the last.
std::span<const std::string_view> binary_messages() {
    static const std::vector<std::string_view> names = [] {
        std::vector<std::string_view> all;
        for (const spmm::FormulaRules& rules : spmm::formula_rules) {
            if (rules.offered) {
                all.push_back(rules.name);
            }
        }
        all.insert(all.end(), {"copy_lhs", "copy_rhs", "dot"});
        return all;
    }();
    return names;
}

/// The sides that `message` reads.
std::vector<Feature> sides_of(std::string_view message, const Feature& lhs, const Feature& rhs) {
    if (message.starts_with("copy")) {
        return {message == "copy_lhs" ? lhs : rhs};
    }
    return {lhs, rhs};
}

/// `gspmm` with edge data that broadcasts, and so must not be expanded. The dimensions that it has
/// become the heads, and it is one number for each.
at::Tensor gspmm_by_heads(Formula formula, Gather gather, const Features& features,
                          const Sizes& trailing, const at::Tensor& edge_data) {
    std::vector<std::int64_t> dims(trailing.size() + 1);
    std::iota(dims.begin(), dims.end(), 0);
    const auto shared = std::stable_partition(dims.begin() + 1, dims.end(), [&](std::int64_t dim) {
        return !is_one(edge_data.sym_size(dim));
    });
    const bool in_order = std::ranges::is_sorted(dims);
    const at::Tensor whole = expanded(features[0].tensor, trailing);
    const at::Tensor nodes = in_order ? whole : whole.permute(dims);
    const c10::SymInt heads = product_of(edge_data.sym_sizes().slice(1));
    const c10::SymInt width = product_of(nodes.sym_sizes().slice(shared - dims.begin()));

    Message message{formula, {{with_trailing(nodes, {heads, width}), Axis::src}}};
    const Operand per_head{with_trailing(edge_data, {heads, 1}), Axis::edge};
    if (formula == Formula::mul) {
        message.scale = per_head;
    } else {
        message.operands.push_back(per_head);
    }
    at::Tensor out = with_trailing(edge_product(features.product(std::move(message), gather)),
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

/// The dot products of two operands with the same number of dimensions and the same last one.
at::Tensor dot(const Features& features, const Operand& lhs, const Operand& rhs) {
    Sizes trailing;
    for (std::int64_t dim = 1; dim < lhs.tensor.dim(); ++dim) {
        const bool lhs_broadcasts = is_one(lhs.tensor.sym_size(dim));
        const Operand& small = lhs_broadcasts ? lhs : rhs;
        const Operand& large = lhs_broadcasts ? rhs : lhs;
        trailing.push_back(large.tensor.sym_size(dim));
        if (small.axis == Axis::edge && is_one(small.tensor.sym_size(dim)) && trailing.back() > 1) {
            // Expanded, it or its gradient would take edges times width.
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
        return Operand{with_trailing(expanded(side.tensor, trailing), shape), side.axis};
    };
    const at::Tensor out =
        edge_product(features.product({Formula::mul, {by_heads(lhs), by_heads(rhs)}}, Gather::dot));
    trailing.back() = 1;
    return with_trailing(out, trailing);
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
                   gather_of(op, self));
    return with_trailing(edge_product(product), trailing);
}

at::Tensor generalized_rspmm(const at::Tensor& edge_index, const at::Tensor& edge_type,
                             const at::Tensor& edge_weight, const at::Tensor& relation,
                             const at::Tensor& input, std::string_view sum, std::string_view mul) {
    constexpr std::string_view self = "generalized_rspmm";
    constexpr std::array gathers{Gather::sum, Gather::min, Gather::max};
    const Gather gather = gathers.at(choice_of(sum, Words{"add", "min", "max"}, {self, "sum"}));
    choice_of(mul, Words{"mul", "add"}, {self, "mul"});
    check_floats(input, {self, "input"});
    check_floats(relation, {self, "relation"});
    Graph edges = graph_of_edge_index({edge_index, {self, "edge_index"}}, 1, input.sym_size(0),
                                      {edge_type, {self, "edge_type"}}, relation.sym_size(0));
    // Partitions would not repay their cost in one call.
    edges.fix_schedule({.partitions = 1});
    const SparseGraph graph = GraphAccess::wrap(std::move(edges));
    auto [product, trailing] = relational(self, graph, relation, input, edge_weight, mul, gather);
    if (gather != Gather::sum) {
        product.empty = (gather == Gather::min ? 1 : -1) * largest_finite(product.type);
    }
    product.shares_ties = false;
    return with_trailing(edge_product(product), trailing);
}

at::Tensor gspmm(const SparseGraph& graph, std::string_view message, std::string_view op,
                 const std::optional<at::Tensor>& node_data,
                 const std::optional<at::Tensor>& edge_data) {
    constexpr std::string_view self = "gspmm";
    choice_of(message, binary_messages().first(binary_messages().size() - 1), {self, "message"});
    const Gather gather = gather_of(op, self);
    const at::Tensor none;
    const Features features(
        graph, derived(Axis::dst),
        sides_of(message, {{node_data.value_or(none), {self, "node_data"}}, Axis::src},
                 {{edge_data.value_or(none), {self, "edge_data"}}, Axis::edge}));
    const Sizes trailing = features.trailing();
    if (!message.starts_with("copy")) {
        const at::Tensor padded = with_dims(features[1].tensor, trailing.size());
        if (padded.sym_sizes().slice(1) != c10::SymIntArrayRef(trailing)) {
            return gspmm_by_heads(formula_of(message), gather, features, trailing, padded);
        }
    }
    return with_trailing(
        edge_product(features.product(elementwise(message, features, trailing), gather)), trailing);
}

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
    const Features features(graph, derived(message == "dot" ? Axis::dst : Axis::edge),
                            sides_of(message, side(lhs, "lhs", lhs_target, "lhs_target"),
                                     side(rhs, "rhs", rhs_target, "rhs_target")));
    const Sizes trailing = features.trailing();
    if (message != "dot") {
        return with_trailing(
            edge_product(features.product(elementwise(message, features, trailing), Gather::each)),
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

at::Tensor edge_softmax(const SparseGraph& graph, const at::Tensor& scores) {
    const Features features(graph, derived(Axis::dst) | derived(Axis::edge),
                            {{{scores, {"edge_softmax", "scores"}}, Axis::edge}});
    const Graph& edges = features.graph();
    const at::Tensor order = as_type(edges.order(Axis::dst), at::kLong);
    const MappingTensors mapping{
        as_type(edges.offsets(Axis::dst), at::kLong), order,
        edges.compact(Axis::dst) ? order : as_type(edges.ids(Axis::dst), at::kLong)};
    const at::Tensor wide = as_type(scores, arithmetic_type(scores.scalar_type()));
    const at::Tensor greatest = segment_reduce(wide.detach(), mapping, "max");
    const at::Tensor powers =
        wide.sub(broadcast(greatest.masked_fill(greatest.isneginf(), 0), mapping)).exp_();
    const at::Tensor totals = segment_reduce(powers, mapping);
    return as_type(powers.div(broadcast(totals.masked_fill(totals.eq(0), 1), mapping)),
                   scores.scalar_type());
}

} // namespace keyreduce
