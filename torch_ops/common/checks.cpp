#include "torch_ops/common/checks.hpp"

#include <algorithm>
#include <cmath>

#include <ATen/core/Formatting.h>

namespace keyreduce::detail {
namespace {

bool fits(const at::Scalar& number, at::ScalarType type) {
    if (number.isComplex()) {
        return false;
    }
    const double value = number.toDouble();
    if (at::isFloatingType(type)) {
        return !std::isfinite(value) || std::abs(value) <= largest_finite(type);
    }
    if (number.isIntegral(/*includeBool=*/true) && type == at::kLong) {
        return number.type() != at::kUInt64;
    }
    const double limit = type == at::kLong ? 0x1p63 : 0x1p31;
    return value == std::trunc(value) && value >= -limit && value < limit;
}

bool autocast_is_on(at::Device device) {
    const auto key =
        device.is_cuda() ? c10::DispatchKey::AutocastCUDA : c10::DispatchKey::AutocastCPU;
    return !c10::impl::tls_is_dispatch_key_excluded(key);
}

} // namespace

std::string Argument::bare() const {
    return index < 0 ? std::string(name) : std::string(name) + '[' + std::to_string(index) + ']';
}

std::string Argument::label() const {
    return std::string("keyreduce.").append(function).append(": ").append(bare());
}

std::ostream& operator<<(std::ostream& out, const Argument& argument) {
    return out << argument.label();
}

bool same_size(const c10::SymInt& a, const c10::SymInt& b) {
    // Checking a graph compares dozens of sizes, so ordinary ones spare the call into torch.
    if (!a.is_heap_allocated() && !b.is_heap_allocated()) [[likely]] {
        return a.as_int_unchecked() == b.as_int_unchecked();
    }
    return a.sym_eq(b).expect_true(__FILE__, __LINE__);
}

void check_count(const c10::SymInt& count, const Argument& argument) {
    TORCH_CHECK_VALUE(count.sym_ge(0).expect_true(__FILE__, __LINE__), argument,
                      " must not be negative, got ", count);
    TORCH_CHECK_VALUE(count.maybe_as_int().value_or(0) <= max_count, argument,
                      " must be at most 2**48, got ", count);
}

void check_rows(const at::Tensor& tensor, const Argument& argument) {
    TORCH_CHECK_TYPE(tensor.defined(), argument, " must be a tensor, got None");
    TORCH_CHECK_TYPE(!tensor.is_nested() && !tensor.is_quantized(), argument,
                     " must be a dense tensor, got a ", tensor.is_nested() ? "nested" : "quantized",
                     " one");
    TORCH_CHECK_TYPE(tensor.layout() == at::kStrided, argument,
                     " must be a dense tensor, got layout ", tensor.layout());
    TORCH_CHECK_VALUE(tensor.dim() >= 1, argument,
                      " must have at least one dimension, got a scalar");
}

void check_row_count(const at::Tensor& tensor, const Argument& argument, const c10::SymInt& rows,
                     std::string_view owner) {
    TORCH_CHECK_VALUE(same_size(tensor.sym_size(0), rows), argument, " must have ", rows,
                      " rows to match ", owner, ", got ", tensor.sym_size(0));
}

void check_number_type(at::ScalarType type, const Argument& argument) {
    TORCH_CHECK_TYPE(type == at::kFloat || type == at::kDouble || type == at::kHalf ||
                         type == at::kBFloat16 || type == at::kInt || type == at::kLong,
                     argument, " must be float16, bfloat16, float32, float64, int32 or int64, got ",
                     type_name(type));
}

void check_values(const at::Tensor& values, const Argument& argument) {
    check_rows(values, argument);
    if (values.scalar_type() != at::kBool) {
        check_number_type(values.scalar_type(), argument);
    }
}

void check_float_type(at::ScalarType type, const Argument& argument) {
    TORCH_CHECK_TYPE(
        type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16,
        argument, " must be float16, bfloat16, float32 or float64, got ", type_name(type));
}

void check_floats(const at::Tensor& tensor, const Argument& argument) {
    check_rows(tensor, argument);
    check_float_type(tensor.scalar_type(), argument);
}

void check_gradient(const at::Tensor& gradient, const Argument& argument,
                    const at::Tensor& values) {
    check_values(gradient, argument);
    const auto trailing = values.sym_sizes().slice(1);
    const auto shape = gradient.sym_sizes();
    TORCH_CHECK_VALUE(shape.size() > trailing.size() &&
                          std::equal(trailing.rbegin(), trailing.rend(), shape.rbegin(), same_size),
                      argument, " must have the shape [gradient rows, *directions, *", trailing,
                      "] to match values, got ", shape);
}

void check_key_device(const at::Tensor& keys, const Argument& argument, const at::Tensor& other,
                      std::string_view other_name) {
    TORCH_CHECK_VALUE(keys.is_cpu() || keys.device() == other.device(), argument, " must be on ",
                      other.device(), " like ", other_name, other.is_cpu() ? "" : " or on the CPU",
                      ", got ", keys.device());
}

std::size_t choice_of(std::string_view given, std::span<const std::string_view> accepted,
                      const Argument& argument) {
    const auto found = std::ranges::find(accepted, given);
    TORCH_CHECK_VALUE(found != accepted.end(), argument, " must be one of '",
                      c10::Join("', '", accepted), "', got '", given, "'");
    return found - accepted.begin();
}

void check_empty(const at::Scalar& empty, std::string_view function, at::ScalarType type) {
    TORCH_CHECK_VALUE(empty.isSymbolic() || fits(empty, type), Argument{function, "empty"},
                      " must be a number that ", type_name(type), " can hold, got ", empty);
}

std::vector<at::Tensor> of_one_type(const std::vector<Named>& tensors) {
    const auto& [first, first_argument] = tensors.front();
    at::ScalarType widest = first.scalar_type();
    for (const auto& [tensor, argument] : tensors) {
        TORCH_CHECK_VALUE(tensor.device() == first.device(), argument, " must be on ",
                          first.device(), " like ", first_argument.name, ", got ", tensor.device());
        TORCH_CHECK_TYPE(tensor.scalar_type() == first.scalar_type() ||
                             (first.is_floating_point() && tensor.is_floating_point() &&
                              autocast_is_on(first.device())),
                         argument, " must be ", type_name(first.scalar_type()), " like ",
                         first_argument.name, ", got ", type_name(tensor.scalar_type()));
        widest = at::promoteTypes(widest, tensor.scalar_type());
    }
    std::vector<at::Tensor> result;
    for (const Named& named : tensors) {
        result.push_back(as_type(named.tensor, widest));
    }
    return result;
}

at::Tensor as_integers(const at::Tensor& tensor, const Argument& argument) {
    check_rows(tensor, argument);
    switch (tensor.scalar_type()) {
    case at::kInt:
    case at::kLong:
        return tensor;
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kUInt16:
        return tensor.to(at::kInt);
    case at::kUInt32:
        return tensor.to(at::kLong);
    default:
        TORCH_CHECK_TYPE(false, argument, " must be int32, int64 or a smaller integer type, got ",
                         type_name(tensor.scalar_type()));
    }
}

at::Tensor as_key_table(const at::Tensor& keys, const Argument& argument) {
    const at::Tensor table = as_integers(keys, argument);
    TORCH_CHECK_VALUE(table.dim() <= 2, argument,
                      " must have the shape [rows] or [rows, columns], got ", table.sym_sizes());
    return table.dim() == 1 ? table.unsqueeze(1) : table;
}

at::Tensor as_index(const at::Tensor& index, const Argument& argument) {
    at::Tensor vector = as_integers(index, argument);
    TORCH_CHECK_VALUE(vector.dim() == 1, argument, " must have one dimension, got the shape ",
                      vector.sym_sizes());
    return vector;
}

std::vector<std::int64_t> as_columns(at::IntArrayRef columns, const Argument& argument,
                                     const at::Tensor& table) {
    const std::int64_t count = table.sym_size(1).guard_int(__FILE__, __LINE__);
    std::vector<std::int64_t> result;
    for (const std::int64_t given : columns) {
        TORCH_CHECK_INDEX(given >= -count && given < count, argument, " must lie in [", -count,
                          ", ", count, ") for keys with ", count, " columns, got ", given);
        const std::int64_t column = given < 0 ? given + count : given;
        TORCH_CHECK_VALUE(std::ranges::find(result, column) == result.end(), argument,
                          " must not repeat a column, got column ", column, " twice in ", columns);
        result.push_back(column);
    }
    return result;
}

} // namespace keyreduce::detail
