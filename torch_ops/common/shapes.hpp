#pragma once

// Shapes, in sizes that may be symbolic.

#include <vector>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

using Sizes = std::vector<c10::SymInt>;

inline c10::SymInt product_of(c10::SymIntArrayRef sizes) {
    c10::SymInt product = 1;
    for (const c10::SymInt& size : sizes) {
        product *= size;
    }
    return product;
}

/// Whether a size is 1 whatever the data.
inline bool is_one(const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_eq(1)); }

/// `tensor` with its rows in another shape.
inline at::Tensor with_trailing(const at::Tensor& tensor, c10::SymIntArrayRef trailing) {
    Sizes shape{tensor.sym_size(0)};
    shape.insert(shape.end(), trailing.begin(), trailing.end());
    return tensor.reshape_symint(shape);
}

/// A vector with as many dimensions as `rows`, to be broadcast against it.
inline at::Tensor as_column_for(const at::Tensor& vector, const at::Tensor& rows) {
    return with_trailing(vector, Sizes(rows.dim() - 1, 1));
}

} // namespace keyreduce::detail
