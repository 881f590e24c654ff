#pragma once

#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"

namespace keyreduce {

/// A gradient block: `values [gradient rows, *directions, ...]` with their key table, whose column
/// 0 is a row index into the values of a `Block`.
class KEYREDUCE_API Gradient {
public:
    /// `names`, if given, has one distinct name per key column. A vector of keys is one column.
    Gradient(at::Tensor values, const at::Tensor& keys,
             std::optional<std::vector<std::string>> names = {});

    /// The accessors return what the constructor was given, with the keys as a table of int32 or
    /// int64.
    const at::Tensor& values() const { return values_; }
    const at::Tensor& keys() const { return keys_; }
    const std::optional<std::vector<std::string>>& names() const { return names_; }

    /// Moves the values and keys to `device`, and converts the values to `dtype`.
    Gradient to(std::optional<at::Device> device, std::optional<at::ScalarType> dtype = {},
                bool non_blocking = false) const;

private:
    at::Tensor values_;
    at::Tensor keys_;
    std::optional<std::vector<std::string>> names_;
};

/// Values with named key columns and named gradient blocks. It shares the tensors that it is given.
class KEYREDUCE_API Block {
public:
    /// The gradient blocks by name, such as "positions", "cell" or "strain".
    using Gradients = std::map<std::string, Gradient>;

    /// `names` has one distinct name per key column. A vector of keys is one column.
    Block(at::Tensor values, const at::Tensor& keys, std::vector<std::string> names,
          Gradients gradients = {});

    /// The accessors return what the constructor was given, with the keys as a table of int32 or
    /// int64.
    const at::Tensor& values() const { return values_; }
    const at::Tensor& keys() const { return keys_; }
    const std::vector<std::string>& names() const { return names_; }
    const Gradients& gradients() const { return gradients_; }

    /// Reduces the rows that agree in the key columns called `names`, as `by_key` does. The result
    /// keeps those columns.
    Block reduce_by(const std::vector<std::string>& names, std::string_view op = "sum") const;
    Block reduce_by(std::initializer_list<std::string> names, std::string_view op = "sum") const {
        return reduce_by(std::vector<std::string>(names), op);
    }
    Block reduce_by(const std::string& name, std::string_view op = "sum") const {
        return reduce_by(std::vector{name}, op);
    }

    /// Moves all tensors to `device`, and converts values and gradient blocks to `dtype`.
    Block to(std::optional<at::Device> device, std::optional<at::ScalarType> dtype = {},
             bool non_blocking = false) const;

private:
    at::Tensor values_;
    at::Tensor keys_;
    std::vector<std::string> names_;
    Gradients gradients_;
};

/// Printing a block or a gradient block shows its shapes and the first rows of its key table.
KEYREDUCE_API std::ostream& operator<<(std::ostream& out, const Gradient& gradient);
KEYREDUCE_API std::ostream& operator<<(std::ostream& out, const Block& block);

} // namespace keyreduce
