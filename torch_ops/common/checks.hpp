#pragma once

// Checks of what users pass. They read metadata only, so they also hold while a model is traced.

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
    /// The position in a list, or -1.
    std::int64_t index = -1;

    Argument operator[](std::size_t i) const {
        return {function, name, static_cast<std::int64_t>(i)};
    }

    /// The name without the function.
    std::string bare() const;
    /// The name with the function.
    std::string label() const;
};

std::ostream& operator<<(std::ostream& out, const Argument& argument);

/// A tensor with the name under which the user passed it.
struct Named {
    at::Tensor tensor;
    Argument argument;
};

/// Whether two sizes are equal. Sizes that depend on the data are asserted to be, at run time.
bool same_size(const c10::SymInt& a, const c10::SymInt& b);

/// Far more rows than any machine can hold, and few enough that no size overflows.
inline constexpr std::int64_t max_count = std::int64_t{1} << 48;

/// Requires a number from 0 to `max_count`.
void check_count(const c10::SymInt& count, const Argument& argument);

/// The bytes per group that sorting ids into groups takes: an offset and a counter.
inline constexpr double bytes_to_sort = 16;

/// Requires that this process can still allocate `bytes_per_group` for each of `groups`, if `ids`
/// are real and on the CPU. Otherwise the process could be killed long before an allocation fails.
void check_memory(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids,
                  double bytes_per_group = bytes_to_sort);

/// Requires that `ids` could be sorted into `groups` with all of the machine's memory. This suits
/// an object that exists already, and so may hold that memory itself.
void check_stored_size(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids);

/// Requires a dense tensor with a dimension of rows.
void check_rows(const at::Tensor& tensor, const Argument& argument);

/// Requires `tensor` to have the `rows` rows that `owner` has.
void check_row_count(const at::Tensor& tensor, const Argument& argument, const c10::SymInt& rows,
                     std::string_view owner);

/// Requires one of the four floating-point types, int32 or int64.
void check_number_type(at::ScalarType type, const Argument& argument);

/// Requires one of the four floating-point types.
void check_float_type(at::ScalarType type, const Argument& argument);

/// Requires rows of a type that can be reduced.
void check_values(const at::Tensor& values, const Argument& argument);

/// Requires rows of one of the four floating-point types.
void check_floats(const at::Tensor& tensor, const Argument& argument);

/// Requires `[rows, *directions, *values.shape[1:]]`.
void check_gradient(const at::Tensor& gradient, const Argument& argument, const at::Tensor& values);

/// Requires keys on the CPU or on the device of `other`.
void check_key_device(const at::Tensor& keys, const Argument& argument, const at::Tensor& other,
                      std::string_view other_name);

/// The position of `given` among the `accepted` words.
std::size_t choice_of(std::string_view given, std::span<const std::string_view> accepted,
                      const Argument& argument);

/// The `name` of each row of a table.
template <class Row, std::size_t count>
constexpr std::array<std::string_view, count> names_of(const std::array<Row, count>& table) {
    std::array<std::string_view, count> names;
    std::ranges::transform(table, names.begin(), &Row::name);
    return names;
}

/// Requires a number that `type` can hold.
void check_empty(const at::Scalar& empty, std::string_view function, at::ScalarType type);

/// Requires the device and type of the first tensor. Under autocast, floats are promoted instead.
std::vector<at::Tensor> of_one_type(const std::vector<Named>& tensors);

/// `keys` as a `[rows, columns]` table of int32 or int64.
at::Tensor as_key_table(const at::Tensor& keys, const Argument& argument);

/// `index` as a vector of int32 or int64.
at::Tensor as_index(const at::Tensor& index, const Argument& argument);

/// Distinct columns of `table`, with negative ones counted from the end.
std::vector<std::int64_t> as_columns(at::IntArrayRef columns, const Argument& argument,
                                     const at::Tensor& table);

} // namespace keyreduce::detail
