#include "torch_ops/segment/reduction_table.hpp"

#include <algorithm>
#include <array>
#include <string>

#include <ATen/LegacyBatchedTensorImpl.h>

#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {
namespace {

/// Returns the row weights of a mean: `1 / n` for each row of a group with n rows.
at::Tensor equal_shares(const at::Tensor& values, const MappingTensors& mapping,
                        std::string_view /*op*/) {
    return broadcast(divisors(mapping.counts(), values.scalar_type()).reciprocal(), mapping);
}

/// The ops that have an `Op` come first, in its order. Add a new op at the end.
constexpr auto reductions = std::to_array<Reduction>({
    {.name = "sum", .weights = nullptr, .takes_integers = true},
    {.name = "mean", .weights = equal_shares},
    {.name = "var", .is_fold = true},
    {.name = "std", .is_fold = true},
    {.name = "min", .takes_integers = true, .zero_weight_masks = true},
    {.name = "max", .takes_integers = true, .zero_weight_masks = true},
    {.name = "logsumexp", .zero_weight_masks = true, .is_fold = true},
    {.name = "prod", .takes_integers = true, .is_fold = true},
    {.name = "argmin", .weights = nullptr, .takes_integers = true, .is_fold = true},
    {.name = "argmax", .weights = nullptr, .takes_integers = true, .is_fold = true},
});
constexpr auto reduction_names = names_of(reductions);

bool has_op(const Reduction& reduction) {
    return &reduction - reductions.data() <= static_cast<std::ptrdiff_t>(Op::max);
}

} // namespace

std::vector<std::string_view> split_ops(std::string_view ops) {
    std::vector<std::string_view> result;
    for (std::size_t start = 0; !ops.empty() && start <= ops.size();) {
        const std::size_t end = std::min(ops.find(',', start), ops.size());
        result.push_back(ops.substr(start, end - start));
        start = end + 1;
    }
    return result;
}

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
    const Reduction& reduction = reduction_of(op, function, values);
    TORCH_CHECK_VALUE(has_op(reduction), Argument{function, "op"},
                      " must be sum, mean, var, std, min or max, got '", op, "'");
    return static_cast<Op>(&reduction - reductions.data());
}

at::ScalarType result_type(const at::Tensor& values, std::string_view op, ResultType dtype) {
    const bool widens = (op == "sum" || op == "prod") && !values.is_floating_point();
    return dtype.value_or(widens || gives_positions(op) ? at::kLong : values.scalar_type());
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
    if (gives_positions(op)) {
        TORCH_CHECK_TYPE(*dtype == at::kLong, Argument{values.argument.function, "dtype"},
                         " must be None or int64 for '", op, "', got ", type_name(*dtype));
        return values.tensor;
    }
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

std::vector<at::Tensor> reduce_many(const Named& values, const MappingTensors& mapping,
                                    const std::vector<std::string_view>& ops,
                                    const at::Scalar& empty) {
    const auto& [tensor, argument] = values;
    std::vector<const Reduction*> rows;
    std::vector<std::string_view> shared;
    for (const std::string_view op : ops) {
        choice_of(op, reduction_names, Argument{argument.function, "ops"}[rows.size()]);
        rows.push_back(&reduction_of(op, argument.function, tensor));
        if (!gives_positions(op)) {
            check_empty(empty, argument.function, result_type(tensor, op));
        }
        if (has_op(*rows.back()) && std::ranges::count(shared, op) == 0) {
            shared.push_back(op);
        }
    }
    // torch's older vmap cannot loop over an operator that returns a list.
    if (shared.size() < 2 || !tensor.is_floating_point() || at::isBatchedTensor(tensor)) {
        shared.clear();
    }
    const std::vector<at::Tensor> together =
        shared.empty() ? std::vector<at::Tensor>()
                       : statistics(tensor, mapping, c10::Join(",", shared), empty);
    std::vector<at::Tensor> results;
    for (const std::string_view op : ops) {
        const std::size_t first = std::ranges::find(ops, op) - ops.begin();
        const auto found = std::ranges::find(shared, op);
        if (first < results.size()) {
            results.push_back(results[first].clone());
        } else if (found != shared.end()) {
            results.push_back(together[found - shared.begin()]);
        } else {
            results.push_back(rows[first]->reduce(tensor, mapping, op, empty));
        }
    }
    return results;
}

const Reduction& unweighted_sum() { return reductions.front(); }

} // namespace keyreduce::detail
