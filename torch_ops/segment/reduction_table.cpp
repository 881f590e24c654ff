#include "torch_ops/segment/reduction_table.hpp"

#include <array>

#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {
namespace {

/// Returns the row weights of a mean: `1 / n` for each row of a group with n rows.
at::Tensor equal_shares(const at::Tensor& values, const MappingTensors& mapping,
                        std::string_view /*op*/) {
    return broadcast(divisors(mapping.counts(), values.scalar_type()).reciprocal(), mapping);
}

/// The ops that the engine runs itself come first, in the order of `Op`. Add a new op at the end.
constexpr auto reductions = std::to_array<Reduction>({
    {.name = "sum", .weights = nullptr, .takes_integers = true},
    {.name = "mean", .weights = equal_shares},
    {.name = "var"},
    {.name = "std"},
    {.name = "min", .takes_integers = true, .zero_weight_masks = true},
    {.name = "max", .takes_integers = true, .zero_weight_masks = true},
});
constexpr auto reduction_names = names_of(reductions);

} // namespace

const Reduction& reduction_of(std::string_view op, std::string_view function,
                              const at::Tensor& values) {
    const Reduction& reduction = reductions.at(choice_of(op, reduction_names, {function, "op"}));
    TORCH_CHECK_TYPE(values.scalar_type() != at::kBool || op == "sum", Argument{function, "values"},
                     " may be bool for 'sum' only, got bool for '", op, "'");
    TORCH_CHECK_TYPE(values.is_floating_point() || reduction.takes_integers,
                     Argument{function, "values"}, " must have a floating-point type for '", op,
                     "', got ", type_name(values.scalar_type()));
    return reduction;
}

Op engine_op(std::string_view op, std::string_view function, const at::Tensor& values) {
    const std::ptrdiff_t position = &reduction_of(op, function, values) - reductions.data();
    TORCH_CHECK_VALUE(position <= static_cast<std::ptrdiff_t>(Op::max), Argument{function, "op"},
                      " must be one that the engine runs itself, got '", op, "'");
    return static_cast<Op>(position);
}

at::ScalarType result_type(const at::Tensor& values, std::string_view op, ResultType dtype) {
    return dtype.value_or(op == "sum" && !values.is_floating_point() ? at::kLong
                                                                     : values.scalar_type());
}

bool is_widened_on_load(const at::Tensor& values, std::string_view op, at::ScalarType type) {
    return values.scalar_type() == at::kFloat && type == at::kDouble &&
           (op == "sum" || op == "mean");
}

at::Tensor converted_for(const Named& values, std::string_view op, ResultType dtype) {
    if (!dtype) {
        return values.tensor;
    }
    check_number_type(*dtype, {values.argument.function, "dtype"});
    // An integer sum is taken in int64 anyway.
    const bool counts = op == "sum" && *dtype == at::kLong && !values.tensor.is_floating_point();
    return counts || is_widened_on_load(values.tensor, op, *dtype) ? values.tensor
                                                                   : as_type(values.tensor, *dtype);
}

at::Tensor reduce_as(const Reduction& reduction, const at::Tensor& values,
                     const MappingTensors& mapping, const at::Scalar& empty, ResultType dtype) {
    if (dtype && is_widened_on_load(values, reduction.name, *dtype)) {
        return widening_reduce(values, mapping, reduction.name, empty, *dtype);
    }
    const at::Tensor out = reduction.reduce(values, mapping, reduction.name, empty);
    return dtype ? as_type(out, *dtype) : out;
}

const Reduction& unweighted_sum() { return reductions.front(); }

} // namespace keyreduce::detail
