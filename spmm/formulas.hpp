#pragma once

// The formulas from which messages are computed, and their partial derivatives. A new formula needs
// an enumerator, a branch in `evaluate` and a row in `formula_rules`, all in this file.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "reduce/arithmetic.hpp"

namespace keyreduce::detail::spmm {

/// A formula of up to four operands, which are called a, b, c and d. It applies column by column.
enum class Formula : std::uint8_t {
    /// `a * b * c`, or a product of fewer operands. The product of no operands is 1.
    mul,
    /// `a * b + c * d`.
    mul_add,
    /// `a * b`, except that the result is 0 wherever b is 0, even if a is infinite or NaN.
    masked_mul,
    add,
    sub,
    div,
};

/// Evaluates `formula` on `count` operands, where `operand(i)` loads the pack of operand `i`.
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

/// The partial derivative of a formula by one operand x. A change dx of that operand changes the
/// result by `formula(dx * coefficient, reads...)`. That is a message again, so the kernels of the
/// forward pass also compute derivatives of every order.
struct Partial {
    /// The factor of dx: 1, -1 or -1 / x².
    enum Coefficient : std::uint8_t { one, minus_one, minus_inverse_square };

    /// The letters of the operands that the derivative reads. If a product has fewer than three
    /// operands, the letters of the missing ones are ignored.
    std::string_view reads{};
    Coefficient coefficient = one;
    Formula formula = Formula::mul;
};

/// What autograd and the operators need to know about one formula.
struct FormulaRules {
    /// Saved programs refer to the formula by this name, so it must never change.
    std::string_view name;
    /// The partial derivatives by a, b, c and d.
    std::array<Partial, 4> partials;
    /// Whether a message with this formula can have a scale. That requires a product, or the sum or
    /// difference of two products.
    bool scales = false;
    /// Whether users of `gspmm` and `gsddmm` can ask for this formula by name.
    bool offered = true;
};

/// One row for each `Formula`, in the order of the enumerators.
inline constexpr auto formula_rules = std::to_array<FormulaRules>({
    // d(a b c) = da b c + db a c + dc a b
    {.name = "mul",
     .partials = {{{.reads = "bc"}, {.reads = "ac"}, {.reads = "ab"}}},
     .scales = true},
    // d(a b + c d) = da b + db a + dc d + dd c
    {.name = "mul_add",
     .partials = {{{.reads = "b"}, {.reads = "a"}, {.reads = "d"}, {.reads = "c"}}},
     .scales = true,
     .offered = false},
    // d masked_mul(a, b) = masked_mul(da, b) + db a. Saved programs call this formula "gate".
    {.name = "gate",
     .partials = {{{.reads = "b", .formula = Formula::masked_mul}, {.reads = "a"}}},
     .offered = false},
    // d(a + b) = da + db
    {.name = "add",
     .partials = {{{.coefficient = Partial::one}, {.coefficient = Partial::one}}},
     .scales = true},
    // d(a - b) = da - db
    {.name = "sub",
     .partials = {{{.coefficient = Partial::one}, {.coefficient = Partial::minus_one}}},
     .scales = true},
    // d(a / b) = da / b - db a / b²
    {.name = "div",
     .partials = {{{.reads = "b", .formula = Formula::div},
                   {.reads = "a", .coefficient = Partial::minus_inverse_square}}}},
});

constexpr const FormulaRules& rules_of(Formula formula) {
    return formula_rules.at(static_cast<std::size_t>(formula));
}

} // namespace keyreduce::detail::spmm
