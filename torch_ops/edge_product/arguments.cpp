#include "torch_ops/edge_product/arguments.hpp"

#include <array>

#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {
namespace {

// The names follow `Aggregation`. Saved programs hold them, and say "each" for `none`.
constexpr std::array<std::string_view, 6> aggregation_names{"sum", "mean", "min",
                                                            "max", "each", "dot"};

constexpr std::string_view primitive = "_edge_product";

/// Requires a number of operands that the formula takes, and a scale only where one is allowed.
void check_message(const Message& message, bool dot) {
    const std::size_t count = message.operands.size();
    const bool valid = (!message.scale || (spmm::rules_of(message.formula).scales && !dot)) &&
                       (message.formula == Formula::mul
                            ? count <= (dot ? 3 : 2)
                            : count == (message.formula == Formula::mul_add ? 4 : 2) && !dot);
    TORCH_CHECK_VALUE(valid, Argument{primitive, "roles"}, " must fit the formula, got ", count,
                      " operands", message.scale ? " and a scale" : "");
}

/// Calls `visit(operand, role)` in the order of the operator's arguments.
template <class Visit> void each_operand(const EdgeProduct& product, Visit visit) {
    using Role = FlatProduct::Role;
    const auto visit_message = [&](const Message& message, Role operand_role, Role scale_role) {
        for (const Operand& one : message.operands) {
            visit(one, operand_role);
        }
        if (message.scale) {
            visit(*message.scale, scale_role);
        }
    };
    visit_message(product.message, Role::operand, Role::scale);
    if (const auto& arg_mask = product.arg_mask) {
        visit_message(arg_mask->forward_message, Role::forward_operand, Role::forward_scale);
        visit(arg_mask->extremum, Role::extremum);
    }
}

} // namespace

Aggregation aggregation_of(std::string_view op, std::string_view function) {
    const auto per_group =
        std::span(aggregation_names).first(static_cast<std::size_t>(Aggregation::none));
    return static_cast<Aggregation>(choice_of(op, per_group, {function, "op"}));
}

Formula formula_of(std::string_view name) {
    static constexpr auto names = names_of(spmm::formula_rules);
    return static_cast<Formula>(choice_of(name, names, {primitive, "formula"}));
}

std::vector<at::Tensor> operands_of(const EdgeProduct& product) {
    std::vector<at::Tensor> result;
    result.reserve(4);
    each_operand(product,
                 [&](const Operand& one, FlatProduct::Role) { result.push_back(one.tensor); });
    return result;
}

FlatProduct::FlatProduct(const EdgeProduct& product)
    : formula(spmm::rules_of(product.message.formula).name),
      aggregation(aggregation_names.at(static_cast<std::size_t>(product.aggregation))) {
    each_operand(product, [&](const Operand& one, Role role) {
        operands.push_back(one.tensor);
        roles.push_back(role);
        axes.push_back(static_cast<std::int64_t>(one.axis));
    });
    if (const auto& arg_mask = product.arg_mask) {
        forward_formula = spmm::rules_of(arg_mask->forward_message.formula).name;
    }
}

EdgeProduct parse_product(at::TensorList graph, at::TensorList operands, at::IntArrayRef roles,
                          at::IntArrayRef axes, std::string_view formula,
                          std::string_view aggregation, std::int64_t target,
                          std::string_view forward_formula, at::ScalarType type, double empty,
                          bool shares_ties) {
    EdgeProduct product{.graph = Graph::from_tensors(graph),
                        .type = type,
                        .empty = empty,
                        .shares_ties = shares_ties};
    const auto axis_of = [&](std::int64_t number) {
        TORCH_CHECK_VALUE(number >= 0 && number <= static_cast<std::int64_t>(Axis::edge) &&
                              product.graph.has(static_cast<Axis>(number)),
                          Argument{primitive, "axes"}, " must be those of the graph, got ", number);
        return static_cast<Axis>(number);
    };
    product.message.formula = formula_of(formula);
    product.aggregation =
        static_cast<Aggregation>(choice_of(aggregation, aggregation_names, {primitive, "gather"}));
    product.target = axis_of(target);
    TORCH_CHECK_VALUE((product.target == Axis::edge) == (product.aggregation == Aggregation::none ||
                                                         product.aggregation == Aggregation::dot),
                      Argument{primitive, "target"}, " must fit '", aggregation, "', got ", target);
    TORCH_CHECK_VALUE(!operands.empty() && roles.size() == operands.size() &&
                          axes.size() == operands.size(),
                      Argument{primitive, "operands"}, " must each have a role and an axis");

    std::size_t next = 0;
    const auto take = [&](FlatProduct::Role role) -> std::optional<Operand> {
        if (next == operands.size() || roles[next] != role) {
            return std::nullopt;
        }
        ++next;
        return Operand{operands[next - 1], axis_of(axes[next - 1])};
    };
    const auto fill = [&](Message& message, FlatProduct::Role role, FlatProduct::Role scale) {
        while (const std::optional<Operand> one = take(role)) {
            message.operands.push_back(*one);
        }
        message.scale = take(scale);
    };
    fill(product.message, FlatProduct::operand, FlatProduct::scale);
    check_message(product.message, product.aggregation == Aggregation::dot);
    if (!forward_formula.empty()) {
        Message forward_message{formula_of(forward_formula)};
        fill(forward_message, FlatProduct::forward_operand, FlatProduct::forward_scale);
        check_message(forward_message, false);
        const std::optional<Operand> extremum = take(FlatProduct::extremum);
        if (extremum && product.aggregation != Aggregation::min &&
            product.aggregation != Aggregation::max) {
            product.arg_mask = {forward_message, *extremum};
        }
    }
    TORCH_CHECK_VALUE(
        next == operands.size() && product.arg_mask.has_value() != forward_formula.empty(),
        Argument{primitive, "roles"}, " must describe a message and an arg mask, got ", roles);
    return product;
}

} // namespace keyreduce::detail
