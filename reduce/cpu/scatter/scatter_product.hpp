#pragma once

// The gradient of a scatter's product, which sorts no more than the scatter itself does.

#include "reduce/cpu/scatter/scatter.hpp"

namespace keyreduce::detail::cpu {

/// Computes `out[row] = grad[group of row] × the product of the group's other rows`, for a single
/// batch. All three matrices are float32 or float64, as `type` says, and `out` is contiguous.
struct ProductGradientJob {
    ScatterSizes sizes;
    ScatterIndex index;
    Type type = Type::float32;
    Input values;
    Input grad;
    void* out = nullptr;
};

/// Runs a job. The result does not depend on `threads`. An id that names no group throws
/// `std::out_of_range`.
void run(const ProductGradientJob& job, const Kernels& kernels, int threads);

} // namespace keyreduce::detail::cpu
