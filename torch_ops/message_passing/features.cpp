#include "torch_ops/message_passing/features.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/GradMode.h>

#include "torch_ops/graph/access.hpp"

namespace keyreduce::detail {
namespace {

/// Returns the bytes in one row of `operand`, by which the graph decides on partitions. It is 0 for
/// rows of edges and for other devices than the CPU, which gain nothing from partitions.
std::int64_t gathered_bytes(const Operand& operand) {
    const auto columns = product_of(operand.tensor.sym_sizes().slice(1)).maybe_as_int();
    return operand.axis == Axis::edge || !operand.tensor.is_cpu()
               ? 0
               : columns.value_or(0) * operand.tensor.element_size();
}

/// Returns whether the trailing shape `small` lines up with `large` from position `first` on. Sizes
/// that a trace cannot compare count as different.
bool lines_up(c10::SymIntArrayRef small, c10::SymIntArrayRef large, std::size_t first) {
    return std::ranges::equal(small, large.slice(first, small.size()),
                              [](const c10::SymInt& size, const c10::SymInt& other) {
                                  return is_one(size) ||
                                         TORCH_STATICALLY_KNOWN_TRUE(size.sym_eq(other));
                              });
}

/// Spells the Python that gives `name` that many dimensions of size 1, before and after its own.
std::string unsqueezed(std::string_view name, std::size_t before, std::size_t after) {
    std::string text(name);
    for (std::size_t i = 0; i < before + after; ++i) {
        text += i < before ? ".unsqueeze(1)" : ".unsqueeze(-1)";
    }
    return text;
}

} // namespace

Features::Features(const SparseGraph& sparse, ViewSet views, const std::vector<Feature>& features)
    : graph_(GraphAccess::get(sparse)) {
    constexpr std::array owners{"the sources", "the destinations", "the types", "the edges"};
    std::vector<Named> all;
    all.reserve(features.size());
    for (const auto& [named, axis] : features) {
        const auto& [tensor, argument] = named;
        check_floats(tensor, argument);
        // A relation may have rows for types that no edge has.
        if (axis != Axis::type ||
            !TORCH_GUARD_OR_TRUE(tensor.sym_size(0).sym_ge(graph_.size(axis)))) {
            check_row_count(tensor, argument, graph_.size(axis), owners.at(static_cast<int>(axis)));
        }
        check_key_device(graph_.tensors().front(), {argument.function, "the graph"}, tensor,
                         argument.name);
        all.push_back(named);
        views |= c10::GradMode::is_enabled() && tensor.requires_grad() ? view_set(axis) : 0;
    }
    const std::vector<at::Tensor> tensors = of_one_type(all);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        const Axis axis = features[i].axis;
        operands_.push_back(
            {axis == Axis::type ? tensors[i].narrow_symint(0, 0, graph_.size(axis)) : tensors[i],
             axis});
        arguments_.push_back(all[i].argument);
    }
    graph_ =
        GraphAccess::get(sparse, views, gathered_bytes(operands_[0])).to(tensors.front().device());
}

Sizes Features::trailing() const {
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

void Features::check_unambiguous() const {
    if (operands_.size() == 1) {
        return;
    }
    const int fewer = operands_[0].tensor.dim() < operands_[1].tensor.dim() ? 0 : 1;
    const c10::SymIntArrayRef small = operands_[fewer].tensor.sym_sizes().slice(1);
    const c10::SymIntArrayRef large = operands_[1 - fewer].tensor.sym_sizes().slice(1);
    const std::size_t spare = std::ranges::all_of(small, is_one) ? 0 : large.size() - small.size();
    const Argument& argument = arguments_[fewer];
    for (std::size_t first = 0; first < spare; ++first) {
        TORCH_CHECK_VALUE(
            !lines_up(small, large, first), argument, " of the shape ",
            operands_[fewer].tensor.sym_sizes(), " fits two axes of ", arguments_[1 - fewer].name,
            ", which has the shape ", operands_[1 - fewer].tensor.sym_sizes(), ". Pass ",
            unsqueezed(argument.name, first, spare - first), " to line it up with dimension ",
            first + 1, ", as for heads, or ", unsqueezed(argument.name, spare, 0),
            " for dimension ", spare + 1, ", as for the columns of each head");
    }
}

EdgeProduct Features::product(Message message, Aggregation aggregation) const {
    const bool per_edge = aggregation == Aggregation::none || aggregation == Aggregation::dot;
    return {.graph = graph_,
            .message = std::move(message),
            .aggregation = aggregation,
            .target = per_edge ? Axis::edge : Axis::dst,
            .type = operands_[0].tensor.scalar_type()};
}

at::Tensor with_dims(at::Tensor tensor, std::size_t dims) {
    while (std::cmp_less_equal(tensor.dim(), dims)) {
        tensor = tensor.unsqueeze(1);
    }
    return tensor;
}

at::Tensor for_repeated_use(const at::Tensor& tensor) {
    // A batch under vmap does not tell whether it requires a gradient.
    const bool trained =
        c10::GradMode::is_enabled() && (tensor.requires_grad() || at::isTensorSubclassLike(tensor));
    return trained ? as_type(tensor, compute_type(tensor.scalar_type())) : tensor;
}

at::Tensor expanded(const at::Tensor& tensor, const Sizes& trailing) {
    at::Tensor padded = with_dims(tensor, trailing.size());
    if (padded.sym_sizes().slice(1) == c10::SymIntArrayRef(trailing)) {
        return padded;
    }
    Sizes shape = trailing;
    shape.insert(shape.begin(), tensor.sym_size(0));
    return for_repeated_use(padded).expand_symint(shape);
}

Operand as_one_head(const Operand& operand, const Sizes& trailing) {
    return {reshaped(expanded(operand.tensor, trailing), {1, product_of(trailing)}), operand.axis};
}

Message elementwise(std::string_view message, const Features& features, const Sizes& trailing) {
    if (message.starts_with("copy")) {
        return {Formula::mul, {as_one_head(features[0], trailing)}};
    }
    return {formula_of(message),
            {as_one_head(features[0], trailing), as_one_head(features[1], trailing)}};
}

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

std::vector<Feature> sides_of(std::string_view message, const Feature& lhs, const Feature& rhs) {
    if (message.starts_with("copy")) {
        return {message == "copy_lhs" ? lhs : rhs};
    }
    return {lhs, rhs};
}

} // namespace keyreduce::detail
