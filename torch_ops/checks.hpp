#pragma once

// Checks of what users pass. They read metadata only, so they also hold while a model is traced.

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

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

/// A type as Python spells it.
std::string type_name(at::ScalarType type);

/// Whether two sizes are equal. Sizes that depend on the data are asserted to be, at run time.
bool same_size(const c10::SymInt& a, const c10::SymInt& b);

/// Requires a dense tensor with a dimension of rows.
void check_rows(const at::Tensor& tensor, const Argument& argument);

/// Requires `tensor` to have the `rows` rows that `owner` has.
void check_row_count(const at::Tensor& tensor, const Argument& argument, const c10::SymInt& rows,
                     std::string_view owner);

/// Requires rows of a type that can be reduced.
void check_values(const at::Tensor& values, const Argument& argument);

/// Requires `[rows, *directions, *values.shape[1:]]`, on the device of `values`.
void check_gradient(const at::Tensor& gradient, const Argument& argument, const at::Tensor& values);

/// Requires keys on the CPU or on the device of `other`.
void check_key_device(const at::Tensor& keys, const Argument& argument, const at::Tensor& other,
                      std::string_view other_name);

void check_op(std::string_view op, std::string_view function);

/// Requires a number that the reduced `values` can hold.
void check_empty(const at::Scalar& empty, std::string_view function, const at::Tensor& values);

/// `keys` as a `[rows, columns]` table of int32 or int64.
at::Tensor as_key_table(const at::Tensor& keys, const Argument& argument);

/// `index` as a vector of int32 or int64.
at::Tensor as_index(const at::Tensor& index, const Argument& argument);

/// Distinct columns of `table`, with negative ones counted from the end.
std::vector<std::int64_t> as_columns(at::IntArrayRef columns, const Argument& argument,
                                     const at::Tensor& table);

} // namespace keyreduce::detail
