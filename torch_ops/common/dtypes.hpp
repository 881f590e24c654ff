#pragma once

// Helpers for the element types of tensors.

#include <limits>
#include <string>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// `tensor.to(type)`, without a call into torch where nothing changes.
inline at::Tensor as_type(const at::Tensor& tensor, at::ScalarType type) {
    return tensor.scalar_type() == type ? tensor : tensor.to(type);
}

/// The type in which floats of `type` are computed with.
inline at::ScalarType compute_type(at::ScalarType type) {
    return type == at::kDouble ? type : at::kFloat;
}

/// What a mean of values of `type` divides by, given the rows of each group.
inline at::Tensor divisors(const at::Tensor& counts, at::ScalarType type) {
    return counts.clamp_min(1).to(compute_type(type));
}

/// A type as Python spells it.
inline std::string type_name(at::ScalarType type) {
    return std::string(c10::getDtypeNames(type).first);
}

/// Of a floating-point type.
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
