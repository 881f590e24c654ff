#include "torch_ops/edge_product.hpp"

#include <array>

#include "torch_ops/checks.hpp"

namespace keyreduce::detail {
namespace {

// In the order of the enumerators.
constexpr std::array<std::string_view, 6> formula_names{"mul", "add",  "sub",
                                                        "div", "gate", "mul_add"};
constexpr std::array<std::string_view, 6> gather_names{"sum", "mean", "min", "max", "each", "dot"};

constexpr std::string_view primitive = "_edge_product";

void check_message(const Message& message, bool dot) {
    const std::size_t count = message.operands.size();
    bool valid = count == (message.formula == Formula::mul_add ? 4 : 2) && !dot;
    if (message.formula == Formula::mul) {
        valid = dot ? count <= 3 && !message.scale : count <= 2;
    } else if (message.formula == Formula::div || message.formula == Formula::gate) {
        valid = valid && !message.scale;
    }
    TORCH_CHECK_VALUE(valid, Argument{primitive, "roles"}, " must fit the formula, got ", count,
                      " operands", message.scale ? " and a scale" : "");
}

} // namespace

FlatProduct::FlatProduct(const EdgeProduct& product)
    : formula(formula_names.at(static_cast<std::size_t>(product.message.formula))),
      gather(gather_names.at(static_cast<std::size_t>(product.gather))) {
    const auto add = [&](const Operand& one, Role role) {
        operands.push_back(one.tensor);
        roles.push_back(role);
        axes.push_back(static_cast<std::int64_t>(one.axis));
    };
    const auto add_message = [&](const Message& message, Role operand_role, Role scale_role) {
        for (const Operand& one : message.operands) {
            add(one, operand_role);
        }
        if (message.scale) {
            add(*message.scale, scale_role);
        }
    };
    add_message(product.message, operand, scale);
    if (const auto& contest = product.contest) {
        entrant_formula = formula_names.at(static_cast<std::size_t>(contest->entrant.formula));
        add_message(contest->entrant, entrant_operand, entrant_scale);
        add(contest->best, best);
    }
}

EdgeProduct parse_product(at::TensorList graph, at::TensorList operands, at::IntArrayRef roles,
                          at::IntArrayRef axes, std::string_view formula, std::string_view gather,
                          std::int64_t target, std::string_view entrant_formula,
                          at::ScalarType type, double empty, bool shares_ties) {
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
    const auto formula_of = [](std::string_view name) {
        return static_cast<Formula>(choice_of(name, formula_names, {primitive, "formula"}));
    };
    product.message.formula = formula_of(formula);
    product.gather = static_cast<Gather>(choice_of(gather, gather_names, {primitive, "gather"}));
    product.target = axis_of(target);
    TORCH_CHECK_VALUE((product.target == Axis::edge) ==
                          (product.gather == Gather::each || product.gather == Gather::dot),
                      Argument{primitive, "target"}, " must fit '", gather, "', got ", target);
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
    check_message(product.message, product.gather == Gather::dot);
    if (!entrant_formula.empty()) {
        Message entrant{formula_of(entrant_formula)};
        fill(entrant, FlatProduct::entrant_operand, FlatProduct::entrant_scale);
        check_message(entrant, false);
        const std::optional<Operand> best = take(FlatProduct::best);
        if (best && product.gather != Gather::min && product.gather != Gather::max) {
            product.contest = {entrant, *best};
        }
    }
    TORCH_CHECK_VALUE(
        next == operands.size() && product.contest.has_value() != entrant_formula.empty(),
        Argument{primitive, "roles"}, " must describe a message and a contest, got ", roles);
    return product;
}

} // namespace keyreduce::detail
