#pragma once

// What the stored forms of this folder share. Their lists are int64 tensors, and a coefficient is
// stored as the bits of a float64, because `Module.to(float32)` would round a float buffer for
// good. Sizes that a trace or a GPU launch needs lie in the shapes of tensors without elements.

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/tensor_product/coefficients.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/stored_format.hpp"

namespace keyreduce::detail {

/// A row of a list is made of int64, which take 8 bytes each.
template <class Row> inline constexpr std::int64_t columns_of = sizeof(Row) / 8;

inline tensor_product::Constant constant_of(double value) {
    return {std::bit_cast<std::int64_t>(value)};
}

/// Returns a tensor `[rows, columns]` with the int64 fields of `rows`, on the device of `like`.
template <class Row> at::Tensor tensor_of(const std::vector<Row>& rows, const at::Tensor& like) {
    const at::Tensor table =
        like.new_empty({std::ssize(rows), columns_of<Row>}, like.options().device(at::kCPU));
    if (!rows.empty()) {
        std::memcpy(table.mutable_data_ptr(), rows.data(), table.nbytes());
    }
    return table.to(like.device());
}

/// Returns the rows of a dense tensor that `tensor_of` made.
template <class Row> tensor_product::List<Row> list_of(const at::Tensor& table) {
    return {static_cast<const Row*>(table.const_data_ptr()), table.size(0)};
}

/// Returns a dense float64 copy of coefficients on the CPU. They must be real, finite numbers.
at::Tensor coefficients_on_host(const at::Tensor& coefficients, const Argument& argument);

/// Reads the metadata of a stored list of tensors, and throws where they do not fit.
class StoredParts {
public:
    StoredParts(at::TensorList tensors, const StoredFormat& format, std::size_t count);

    /// Requires a tensor of this `type` and number of dimensions, on the device of the marker.
    const at::Tensor& part(std::size_t position, int dims, at::ScalarType type = at::kLong) const;
    /// Requires a tensor `[n, 0]` with n of at most `most`, and returns n.
    c10::SymInt size(std::size_t position, std::int64_t most) const;
    /// Requires a tensor that `tensor_of` could have made from rows of this type.
    template <class Row> const at::Tensor& rows(std::size_t position) const {
        require(same_size(part(position, 2).sym_size(1), columns_of<Row>), position);
        return tensors_[position];
    }
    void require(bool fits, std::size_t position) const;

private:
    at::TensorList tensors_;
    const StoredFormat& format_;
};

/// Returns each tensor in dense memory.
std::vector<at::Tensor> dense(at::TensorList tensors);

} // namespace keyreduce::detail
