#pragma once

// The formulas of messages: all that the library knows of one is in this file.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "reduce/arithmetic.hpp"

namespace keyreduce::detail::spmm {

/// A formula in the operands a, b, c and d.
enum class Formula : std::uint8_t {
    /// The product of none to three.
    mul,
    /// `a * b + c * d`.
    mul_add,
    /// `a * b`, but 0 wherever b is, whatever a holds.
    masked_mul,
    add,
    sub,
    div,
};

/// The formula of the `count` packs that `operand(i)` loads.
template <class Pack, class Load>
KEYREDUCE_INLINE Pack evaluate(Formula formula, int count, const Load& operand) {
    Pack value = count > 0 ? operand(0) : Pack::all(1);
    if (count > 1) {
        Pack b = operand(1);
        if (formula == Formula::mul || formula == Formula::mul_add) {
            value = value * b;
        } else if (formula == Formula::masked_mul) {
            value = unless_zero(b, value * b);
        } else if (formula == Formula::div) {
            value = value / b;
        } else {
            value = formula == Formula::add ? value + b : value - b;
        }
    }
    if (count > 2) {
        Pack c = operand(2);
        value = count == 3 ? value * c : value + (c * operand(3));
    }
    return value;
}

/// How a formula changes with one operand x: by `formula(change of x * coefficient, reads...)`.
struct Partial {
    enum Coefficient : std::uint8_t { one, minus_one, minus_inverse_square };

    /// Their letters. Those that a product lacks are left out.
    std::string_view reads{};
    Coefficient coefficient = one;
    Formula formula = Formula::mul;
};

struct FormulaRules {
    /// Saved programs hold it.
    std::string_view name;
    std::array<Partial, 4> partials;
    /// Whether it is a product, or the sum or difference of two. Only those take a scale.
    bool scales = false;
    /// Whether `gspmm` and `gsddmm` offer it as a message.
    bool offered = true;
};

/// In the order of the enumerators.
inline constexpr auto formula_rules = std::to_array<FormulaRules>({
    {"mul", {{{"bc"}, {"ac"}, {"ab"}}}, true},
    {"mul_add", {{{"b"}, {"a"}, {"d"}, {"c"}}}, true, false},
    {"gate", {{{"b", Partial::one, Formula::masked_mul}, {"a"}}}, false, false},
    {"add", {}, true},
    {"sub", {{{}, {"", Partial::minus_one}}}, true},
    {"div", {{{"b", Partial::one, Formula::div}, {"a", Partial::minus_inverse_square}}}},
});

constexpr const FormulaRules& rules_of(Formula formula) {
    return formula_rules.at(static_cast<std::size_t>(formula));
}

} // namespace keyreduce::detail::spmm
