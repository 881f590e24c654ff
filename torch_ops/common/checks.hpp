#pragma once

// Checks of the arguments that users pass. They read only metadata, such as shapes and types, so
// they also work while a model is traced. A function that "requires" something throws otherwise.

#include <algorithm>
#include <array>
#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/dtypes.hpp"

namespace keyreduce::detail {

/// An argument of a public function, as errors name it: "keyreduce.by_key: gradients[1]".
struct Argument {
    std::string_view function;
    std::string_view name;
    /// The position of the argument in a list, or -1 if it is not part of a list.
    std::int64_t index = -1;

    Argument operator[](std::size_t i) const {
        return {function, name, static_cast<std::int64_t>(i)};
    }

    /// Returns the name without the function, as in "gradients[1]".
    std::string bare() const;
    /// Returns the name with the function, as in "keyreduce.by_key: gradients[1]".
    std::string label() const;
};

std::ostream& operator<<(std::ostream& out, const Argument& argument);

/// A tensor with the name under which the user passed it.
struct Named {
    at::Tensor tensor;
    Argument argument;
};

/// Returns whether two sizes are equal. If a trace cannot know that, this returns true and adds an
/// assertion to the traced program.
bool same_size(const c10::SymInt& a, const c10::SymInt& b);

/// The largest number of rows, groups or nodes. It is far more than any machine can hold, and small
/// enough that no size computed from it overflows.
inline constexpr std::int64_t max_count = std::int64_t{1} << 48;

/// Requires a number from 0 to `max_count`.
void check_count(const c10::SymInt& count, const Argument& argument);

/// Requires a dense tensor with at least one dimension. The first dimension counts its rows.
void check_rows(const at::Tensor& tensor, const Argument& argument);

/// Requires `tensor` to have `rows` rows. The error names `owner` as the source of that number.
void check_row_count(const at::Tensor& tensor, const Argument& argument, const c10::SymInt& rows,
                     std::string_view owner);

/// Requires one of the four floating-point types, int32 or int64.
void check_number_type(at::ScalarType type, const Argument& argument);

/// Requires one of the four floating-point types.
void check_float_type(at::ScalarType type, const Argument& argument);

/// Requires a dense tensor of a type that can be reduced: a float, int32, int64 or bool.
void check_values(const at::Tensor& values, const Argument& argument);

/// Requires a dense tensor of one of the four floating-point types.
void check_floats(const at::Tensor& tensor, const Argument& argument);

/// Requires a gradient block of the shape `[rows, *directions, *values.shape[1:]]`.
void check_gradient(const at::Tensor& gradient, const Argument& argument, const at::Tensor& values);

/// Requires keys on the CPU or on the device of `other`.
void check_key_device(const at::Tensor& keys, const Argument& argument, const at::Tensor& other,
                      std::string_view other_name);

/// Returns the position of `given` among the `accepted` words, or throws an error that lists them.
std::size_t choice_of(std::string_view given, std::span<const std::string_view> accepted,
                      const Argument& argument);

/// Returns the `name` of each row of a table.
template <class Row, std::size_t count>
constexpr std::array<std::string_view, count> names_of(const std::array<Row, count>& table) {
    std::array<std::string_view, count> names;
    std::ranges::transform(table, names.begin(), &Row::name);
    return names;
}

/// Requires that `type` can hold `empty`, which is the result of a group without rows.
void check_empty(const at::Scalar& empty, std::string_view function, at::ScalarType type);

/// Requires all tensors to have the device and the type of the first, and returns them. Under
/// autocast, floats may differ in type, and are promoted to the widest.
std::vector<at::Tensor> of_one_type(const std::vector<Named>& tensors);

/// Requires a dense tensor of integers, and returns it as int32 or int64.
at::Tensor as_integers(const at::Tensor& tensor, const Argument& argument);

/// Checks `keys`, and returns them as a `[rows, columns]` table of int32 or int64.
at::Tensor as_key_table(const at::Tensor& keys, const Argument& argument);

/// Checks `index`, and returns it as a vector of int32 or int64.
at::Tensor as_index(const at::Tensor& index, const Argument& argument);

/// Requires `columns` to be distinct columns of `table`, and returns them as non-negative numbers.
/// A negative column counts from the end.
std::vector<std::int64_t> as_columns(at::IntArrayRef columns, const Argument& argument,
                                     const at::Tensor& table);

} // namespace keyreduce::detail
