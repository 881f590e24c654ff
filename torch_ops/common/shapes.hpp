#pragma once

// Helpers for shapes whose sizes may be symbolic, as they are under `torch.compile`.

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

/// Returns whether a size is known to be 1. A size that depends on the data counts as not 1.
inline bool is_one(const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_eq(1)); }

/// Reshapes `tensor` to `[rows, *trailing]`.
inline at::Tensor with_trailing(const at::Tensor& tensor, c10::SymIntArrayRef trailing) {
    Sizes shape{tensor.sym_size(0)};
    shape.insert(shape.end(), trailing.begin(), trailing.end());
    return tensor.reshape_symint(shape);
}

/// Reshapes a vector to `[n, 1, ..., 1]`, so that it broadcasts against the tensor `rows`.
inline at::Tensor as_column_for(const at::Tensor& vector, const at::Tensor& rows) {
    return with_trailing(vector, Sizes(rows.dim() - 1, 1));
}

} // namespace keyreduce::detail
