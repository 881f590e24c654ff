#pragma once

// A quintic B-spline of x from 0 to 1, and how it is fitted to a radial function. The variable x is
// an edge's length divided by the cutoff of its pair of elements.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "reduce/function_ref.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::potential {

class SplineBasis {
public:
    static constexpr int order = tensor_product::radial_order;

    /// The `knots` ascend from 0 to 1. Repeating an inner knot makes the spline less smooth there.
    explicit SplineBasis(std::vector<double> knots);

    const std::vector<double>& knots() const { return knots_; }
    /// Returns how many rows of coefficients a spline has.
    std::int64_t rows() const { return intervals_ + order - 1; }
    /// Returns the place around which the basis function of a row is centred, after Greville.
    double centre_of(std::int64_t row) const;

    /// Returns the interval of `x`, which is also the first of the rows that count there.
    std::int64_t interval_of(double x) const {
        const auto cells = static_cast<double>(cells_per_interval * intervals_);
        return find(x, first_interval_[static_cast<std::int64_t>(x * cells)]);
    }

    /// Writes the values of those rows' basis functions, and their derivatives times `factor`.
    template <class T>
    void evaluate(double x, std::int64_t interval, double factor, T* values, T* slopes) const {
        const double t = x - knots_[interval];
        const double* const c = &polynomials_[interval * order * order];
        double value[order];
        double slope[order] = {};
        std::copy_n(c + (std::int64_t{order - 1} * order), order, value);
        unrolled<order - 1>([&](auto step) {
            unrolled<order>([&](auto m) {
                slope[m] = (slope[m] * t) + value[m];
                value[m] = (value[m] * t) + c[((order - 2 - step) * order) + m];
            });
        });
        unrolled<order>([&](auto m) {
            values[m] = static_cast<T>(value[m]);
            slopes[m] = static_cast<T>(slope[m] * factor);
        });
    }

private:
    /// The knots are not evenly spaced, so an even grid tells where the search for one starts.
    static constexpr std::int64_t cells_per_interval = 16;

    std::int64_t find(double x, std::int64_t interval) const {
        while (interval + 1 < intervals_ && knots_[interval + 1] <= x) {
            ++interval;
        }
        return interval;
    }

    /// The knots at both ends count as often as needed.
    double knot(std::int64_t index) const {
        return knots_[std::clamp<std::int64_t>(index, 0, intervals_)];
    }

    std::vector<double> knots_;
    std::int64_t intervals_;
    /// This is `[interval][power][m]`, in powers of the distance from the interval's start.
    std::vector<double> polynomials_;
    std::vector<std::int32_t> first_interval_;
};

/// A function of x with many values, whose slopes are zero at x = 1.
struct RadialFunction {
    std::int64_t width;
    /// This gives a row of `width` values for each of the places.
    FunctionRef<std::vector<double>(std::span<const double> places)> evaluate;
    /// The values fall into `parts`, each of which measures its errors in its own norm. `norms`
    /// gives that for each of some rows.
    std::int64_t parts;
    FunctionRef<std::vector<double>(std::int64_t part, std::span<const double> rows)> norms;
    /// The second derivative may jump at these ascending places.
    std::span<const double> breaks;
};

struct Spline {
    SplineBasis basis;
    /// These are `[row][value]`.
    std::vector<double> coefficients;
};

/// Returns a spline with few knots, whose slope is off by at most `tolerance` times the largest
/// slope from there to the cutoff. All of the outer half counts as one place. Throws
/// `std::invalid_argument` if the function is not smooth enough for that.
Spline fit_spline(const RadialFunction& function, double tolerance);

} // namespace keyreduce::detail::potential
