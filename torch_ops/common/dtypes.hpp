#pragma once

// Helpers for the element types of tensors.

#include <limits>
#include <string>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// Returns `tensor.to(type)`, but spares the call into torch if the tensor has that type already.
inline at::Tensor as_type(const at::Tensor& tensor, at::ScalarType type) {
    return tensor.scalar_type() == type ? tensor : tensor.to(type);
}

/// Returns the type in which floats of `type` are computed: float64 for float64, else float32.
inline at::ScalarType compute_type(at::ScalarType type) {
    return type == at::kDouble ? type : at::kFloat;
}

/// Returns `max(counts, 1)` in the compute type of `type`. A mean divides each group's sum by this.
inline at::Tensor divisors(const at::Tensor& counts, at::ScalarType type) {
    return counts.clamp_min(1).to(compute_type(type));
}

/// Returns the name of a type as Python spells it, such as "float32".
inline std::string type_name(at::ScalarType type) {
    return std::string(c10::getDtypeNames(type).first);
}

/// Returns the largest finite number of a floating-point type.
inline double largest_finite(at::ScalarType type) {
    switch (type) {
    case at::kHalf:
        return std::numeric_limits<at::Half>::max();
    case at::kBFloat16:
        return std::numeric_limits<at::BFloat16>::max();
    case at::kFloat:
        return std::numeric_limits<float>::max();
    default:
        return std::numeric_limits<double>::max();
    }
}

} // namespace keyreduce::detail
