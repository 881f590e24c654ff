#include "torch_ops/reduction_table.hpp"

#include <array>

#include "torch_ops/checks.hpp"

namespace keyreduce::detail {
namespace {

at::Tensor equal_shares(const at::Tensor& values, const MappingTensors& mapping,
                        std::string_view /*op*/) {
    return broadcast(divisors(mapping.counts(), values.scalar_type()).reciprocal(), mapping);
}

/// The engine's own come first, in the order of `Op`.
constexpr auto reductions = std::to_array<Reduction>({
    {.name = "sum", .weights = nullptr, .takes_integers = true},
    {.name = "mean", .weights = equal_shares},
    {.name = "var"},
    {.name = "std"},
    {.name = "min", .takes_integers = true, .gates = true},
    {.name = "max", .takes_integers = true, .gates = true},
});
constexpr auto reduction_names = names_of(reductions);

} // namespace

const Reduction& reduction_of(std::string_view op, std::string_view function,
                              const at::Tensor& values) {
    const Reduction& reduction = reductions.at(choice_of(op, reduction_names, {function, "op"}));
    TORCH_CHECK_TYPE(values.is_floating_point() || reduction.takes_integers,
                     Argument{function, "values"}, " must have a floating-point type for '", op,
                     "', got ", type_name(values.scalar_type()));
    return reduction;
}

Op engine_op(std::string_view op, std::string_view function, const at::Tensor& values) {
    reduction_of(op, function, values);
    const auto own = std::span(reduction_names).first(static_cast<std::size_t>(Op::max) + 1);
    return static_cast<Op>(choice_of(op, own, {function, "op"}));
}

at::ScalarType result_type(const at::Tensor& values, std::string_view op) {
    return op == "sum" && !values.is_floating_point() ? at::kLong : values.scalar_type();
}

} // namespace keyreduce::detail
