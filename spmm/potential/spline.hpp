#pragma once

// The basis functions of the cubic B-spline that all convolutions of a potential share. Its
// argument is an edge's length divided by the cutoff of its pair of elements.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "spmm/potential/file.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::potential {

class SplineBasis {
public:
    static constexpr int order = tensor_product::spline_order;

    explicit SplineBasis(const Field& description)
        : knots_(description["knots"].tensor({-1}).as<double>()),
          intervals_(std::ssize(knots_) - 1),
          polynomials_(description["basis"].tensor({intervals_, order, order}).as<double>()) {
        description["knots"].require(std::ranges::is_sorted(knots_) && knots_.front() >= 0 &&
                                         knots_.back() == 1 && intervals_ < (1 << 20),
                                     "ascend from at least 0 to 1");
        const std::int64_t cells = cells_per_interval * intervals_;
        for (std::int64_t cell = 0, interval = 0; cell <= cells; ++cell) {
            interval = find(static_cast<double>(cell) / static_cast<double>(cells), interval);
            first_interval_.push_back(static_cast<std::int32_t>(interval));
        }
    }

    /// Returns how many rows of coefficients a spline has.
    std::int64_t rows() const { return intervals_ + order - 1; }

    /// Sets the row, the basis and the slopes of an edge whose `length` is at most its cutoff.
    /// Below the first knot, the first polynomial continues.
    template <class T>
    void evaluate(double length, double inverse_cutoff, tensor_product::RadialEdge<T>& edge) const {
        const double x = std::min(length * inverse_cutoff, 1.0);
        const auto cells = static_cast<double>(cells_per_interval * intervals_);
        const std::int64_t interval =
            find(x, first_interval_[static_cast<std::int64_t>(x * cells)]);
        const double t = x - knots_[interval];
        const double* const c = &polynomials_[interval * order * order];
        edge.row = static_cast<std::int32_t>(interval);
        for (int m = 0; m < order; ++m) {
            const double c1 = c[order + m];
            const double c2 = c[(2 * order) + m];
            const double c3 = c[(3 * order) + m];
            edge.basis[m] = static_cast<T>(c[m] + (t * (c1 + t * (c2 + t * c3))));
            edge.slopes[m] = static_cast<T>((c1 + t * (2 * c2 + t * 3 * c3)) * inverse_cutoff);
        }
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

    std::vector<double> knots_;
    std::int64_t intervals_;
    /// This is `[interval][power][m]`, in powers of the distance from the interval's start.
    std::vector<double> polynomials_;
    std::vector<std::int32_t> first_interval_;
};

} // namespace keyreduce::detail::potential
