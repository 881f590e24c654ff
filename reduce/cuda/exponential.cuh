#pragma once

// The functions that folds need beside arithmetic, as reduce/folds/fold.hpp describes.

#include <cmath>

#include "reduce/cuda/pack.cuh"

namespace keyreduce::detail::cuda {

using Double = Pack<double, 1>;

KEYREDUCE_INLINE Double multiply_add(const Double& a, const Double& b, const Double& c) {
    return a.fma(b, c);
}

KEYREDUCE_INLINE Double exponential(const Double& x, bool precise) {
    return Double::all(precise ? ::exp(x.lane[0]) : ::expf(static_cast<float>(x.lane[0])));
}

KEYREDUCE_INLINE Double logarithm(const Double& x) { return Double::all(::log(x.lane[0])); }

} // namespace keyreduce::detail::cuda
