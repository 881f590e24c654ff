#pragma once

// The job that finds the interval of each distance, and evaluates its basis functions there.

#include <cstdint>

#include "reduce/portability.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::tensor_product {

struct SplineBasisJob {
    std::int64_t intervals = 0;
    /// The `intervals + 1` knots, and the same as the type of the caller's distances rounds them.
    const double* knots = nullptr;
    const double* bounds = nullptr;
    /// `[intervals][powers][spline_order]`: the basis functions, in the offset from a knot.
    const double* polynomials = nullptr;
    /// Which derivative is taken.
    std::int64_t order = 0;

    std::int64_t edges = 0;
    const double* distances = nullptr;
    /// The results: the interval of each distance, and its `spline_order` values.
    std::int64_t* found = nullptr;
    double* values = nullptr;

    KEYREDUCE_INLINE bool covers(double distance) const {
        return distance >= bounds[0] && distance <= bounds[intervals];
    }

    /// Takes one step of a bisection, in which `left` intervals from `first` on are left. It stays
    /// in bounds even if the knots of a damaged table are not sorted.
    KEYREDUCE_INLINE std::int64_t bisect(std::int64_t first, std::int64_t left,
                                         double distance) const {
        return first + ((left / 2) * static_cast<int>(bounds[first + (left / 2)] <= distance));
    }

    /// Computes the values of an `edge` in its `interval`, by Horner's rule.
    KEYREDUCE_INLINE void evaluate(std::int64_t edge, std::int64_t interval) const {
        const double offset = distances[edge] - knots[interval];
        const double* const own = polynomials + (interval * spline_order * spline_order);
        double sums[spline_order] = {};
        unrolled<spline_order>([&](int step) {
            if (const int power = spline_order - 1 - step; power >= order) {
                const double factor = falling_factorial(power);
                unrolled<spline_order>([&](int m) {
                    sums[m] = (sums[m] * offset) + (factor * own[(power * spline_order) + m]);
                });
            }
        });
        unrolled<spline_order>([&](int m) { values[(edge * spline_order) + m] = sums[m]; });
    }

    /// The derivative of order n of t^p is this factor, p · (p − 1) ⋯ (p − n + 1), times t^(p − n).
    KEYREDUCE_INLINE int falling_factorial(int power) const {
        int factor = 1;
        unrolled<spline_order>([&](int step) { factor *= step < order ? power - step : 1; });
        return factor;
    }
};

} // namespace keyreduce::detail::tensor_product
