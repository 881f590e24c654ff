#include "spmm/potential/spline.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "spmm/potential/errors.hpp"

namespace keyreduce::detail::potential {
namespace {

constexpr int order = SplineBasis::order;
constexpr std::int64_t first_intervals = 24;
constexpr std::int64_t most_intervals = 4096;
constexpr int most_rounds = 24;
/// The first rounds may also remove knots. The later ones only add some, so that the fit ends.
constexpr int free_rounds = 2;

using Row = std::array<double, order>;

/// Returns the basis functions at `x`, and the row of the first.
std::pair<Row, std::int64_t> basis_at(const SplineBasis& basis, double x) {
    Row values;
    Row slopes;
    const std::int64_t interval = basis.interval_of(x);
    basis.evaluate(x, interval, 1, values.data(), slopes.data());
    return {values, interval};
}

void subtract(std::int64_t width, double factor, const double* from, double* to) {
    for (std::int64_t at = 0; at < width; ++at) {
        to[at] -= factor * from[at];
    }
}

/// Returns the coefficients that give the `values` at the `places`, of which there is one per row.
/// The matrix is a band and totally positive, so Gaussian elimination needs no pivoting.
std::vector<double> interpolate(const SplineBasis& basis, const std::vector<double>& places,
                                std::vector<double> values, std::int64_t width) {
    const std::int64_t rows = basis.rows();
    std::vector<std::pair<Row, std::int64_t>> band;
    for (const double x : places) {
        band.push_back(basis_at(basis, x));
    }
    // The last two coefficients are the value at the cutoff, which makes the slope zero there.
    band[rows - 2].first = band[rows - 1].first = {};
    band[rows - 2].first[order - 2] = band[rows - 1].first[order - 1] = 1;
    const auto entry = [&](std::int64_t row, std::int64_t column) -> double& {
        return band[row].first[column - band[row].second];
    };
    const auto end_of = [&](std::int64_t row) { return band[row].second + order; };
    for (std::int64_t row = 0; row < rows; ++row) {
        if (row < band[row].second || row >= end_of(row)) {
            refuse("the knots of the spline lie too close together");
        }
        for (std::int64_t above = band[row].second; above < row; ++above) {
            const double factor = entry(row, above) / entry(above, above);
            subtract(end_of(above) - above, factor, &entry(above, above), &entry(row, above));
            subtract(width, factor, &values[above * width], &values[row * width]);
        }
    }
    for (std::int64_t row = rows - 1; row >= 0; --row) {
        for (std::int64_t below = row + 1; below < end_of(row); ++below) {
            subtract(width, entry(row, below), &values[below * width], &values[row * width]);
        }
        for (double& value : std::span(values).subspan(row * width, width)) {
            value /= entry(row, row);
        }
    }
    return values;
}

/// Returns the error of the slope between each two of the distinct `places`, as a share of the
/// largest slope. The spline is exact at both, so an error δ in the middle of a gap of the length h
/// implies one of about 4 δ / h in the slope.
std::vector<double> errors_of(const RadialFunction& function, const Spline& spline,
                              std::span<const double> places, const std::vector<double>& values) {
    const std::int64_t width = function.width;
    const std::int64_t gaps = std::ssize(places) - 1;
    std::vector<double> middles(gaps);
    std::ranges::transform(places, places.subspan(1), middles.begin(),
                           [](double low, double high) { return std::midpoint(low, high); });
    std::vector<double> misses = function.evaluate(middles);
    std::vector<double> rises(values.begin(), values.begin() + (gaps * width));
    subtract(gaps * width, 1, &values[width], rises.data());
    for (std::int64_t gap = 0; gap < gaps; ++gap) {
        const auto [basis, first] = basis_at(spline.basis, middles[gap]);
        for (int m = 0; m < order; ++m) {
            subtract(width, basis[m], &spline.coefficients[(first + m) * width],
                     &misses[gap * width]);
        }
    }
    const std::int64_t half = std::ranges::lower_bound(places, 0.5) - places.begin();
    const auto length_of = [&](std::int64_t gap) { return places[gap + 1] - places[gap]; };
    std::vector<double> errors(gaps);
    for (std::int64_t part = 0; part < function.parts; ++part) {
        const std::vector<double> rise = function.norms(part, rises);
        const std::vector<double> miss = function.norms(part, misses);
        // This keeps the rounding of a constant function from counting as a large error.
        double largest =
            function.norms(part, std::span(values).subspan(half * width, width))[0] + 1e-200;
        for (std::int64_t gap = half; gap < gaps; ++gap) {
            largest = std::max(largest, rise[gap] / length_of(gap));
        }
        for (std::int64_t gap = gaps - 1; gap >= 0; --gap) {
            largest = std::max(largest, rise[gap] / length_of(gap));
            const double error = 4 * miss[gap] / length_of(gap) / largest;
            if (!std::isfinite(error)) {
                refuse("they are not finite at ", middles[gap], " of the cutoff");
            }
            errors[gap] = std::max(errors[gap], error);
        }
    }
    return errors;
}

/// Returns the value at `x` of the straight lines through the points (`from`, `to`).
double along_lines(std::span<const double> from, std::span<const double> to, double x) {
    const std::int64_t at = std::lower_bound(from.begin() + 1, from.end() - 1, x) - from.begin();
    return std::lerp(to[at - 1], to[at], (x - from[at - 1]) / (from[at] - from[at - 1]));
}

/// Returns knots such that about `counts[i]` intervals lie below `places[i]`. A break is a knot so
/// often that only the first derivative stays continuous.
std::vector<double> knots_for(std::span<const double> places, std::span<const double> counts,
                              std::span<const double> breaks) {
    std::vector<double> knots{0};
    for (std::size_t piece = 0; piece <= breaks.size(); ++piece) {
        const double end = piece < breaks.size() ? breaks[piece] : 1;
        const double low = along_lines(places, counts, knots.back());
        const double high = along_lines(places, counts, end);
        const auto intervals = static_cast<std::int64_t>(std::ceil(high - low));
        for (std::int64_t at = 1; at < intervals; ++at) {
            const double share = static_cast<double>(at) / static_cast<double>(intervals);
            knots.push_back(along_lines(counts, places, std::lerp(low, high, share)));
        }
        knots.insert(knots.end(), piece < breaks.size() ? order - 2 : 1, end);
    }
    return knots;
}

/// Returns how many intervals are needed below each of the `places`. The error of the slope grows
/// with the fifth power of an interval's length. No interval shrinks by more than `4` at once, or
/// grows by more than `1 / least`.
std::vector<double> counts_for(const SplineBasis& basis, std::span<const double> places,
                               const std::vector<double>& errors, double aim, double least) {
    std::vector<double> densities;
    for (std::size_t gap = 0; gap < errors.size(); ++gap) {
        const std::int64_t at = basis.interval_of(std::midpoint(places[gap], places[gap + 1]));
        const double factor = std::pow(errors[gap] / aim, 1.0 / (order - 1));
        densities.push_back(std::clamp(factor, least, 4.0) /
                            (basis.knots()[at + 1] - basis.knots()[at]));
    }
    // An error spreads to the neighbouring intervals, so their lengths must not differ by much.
    constexpr double grading = 0.8;
    for (std::size_t gap = 1; gap < densities.size(); ++gap) {
        densities[gap] = std::max(densities[gap], grading * densities[gap - 1]);
    }
    for (std::size_t gap = densities.size() - 1; gap > 0; --gap) {
        densities[gap - 1] = std::max(densities[gap - 1], grading * densities[gap]);
    }
    std::vector<double> counts{0};
    for (std::size_t gap = 0; gap < densities.size(); ++gap) {
        counts.push_back(counts.back() + (densities[gap] * (places[gap + 1] - places[gap])));
    }
    return counts;
}

} // namespace

// This is the recursion of Cox and de Boor, applied to polynomials instead of numbers.
SplineBasis::SplineBasis(std::vector<double> knots)
    : knots_(std::move(knots)), intervals_(std::ssize(knots_) - 1),
      polynomials_(intervals_ * order * order) {
    for (std::int64_t interval = 0; interval < intervals_; ++interval) {
        std::array<Row, order> splines{{{1}}};
        for (int degree = 1; degree < order && knot(interval) < knot(interval + 1); ++degree) {
            std::array<Row, order> higher{};
            for (int m = 0; m < degree; ++m) {
                const double start = knot(interval + m + 1 - degree) - knot(interval);
                const double end = knot(interval + m + 1) - knot(interval);
                for (int power = 0; power <= degree; ++power) {
                    // The factor on the lower spline is (t - start) / (end - start).
                    const double rising =
                        ((power > 0 ? splines[m][power - 1] : 0) - (start * splines[m][power])) /
                        (end - start);
                    higher[m][power] += splines[m][power] - rising;
                    higher[m + 1][power] += rising;
                }
            }
            splines = higher;
        }
        for (int at = 0; at < order * order; ++at) {
            polynomials_[(interval * order * order) + at] = splines[at % order][at / order];
        }
    }
    const std::int64_t cells = cells_per_interval * intervals_;
    for (std::int64_t cell = 0, interval = 0; cell <= cells; ++cell) {
        interval = find(static_cast<double>(cell) / static_cast<double>(cells), interval);
        first_interval_.push_back(static_cast<std::int32_t>(interval));
    }
}

double SplineBasis::centre_of(std::int64_t row) const {
    double sum = 0;
    for (std::int64_t index = row + 2 - order; index <= row; ++index) {
        sum += knot(index);
    }
    return sum / (order - 1);
}

Spline fit_spline(const RadialFunction& function, double tolerance) {
    const std::int64_t width = function.width;
    std::vector<double> knots =
        knots_for(std::array{0.0, 1.0}, std::array<double, 2>{0, first_intervals}, function.breaks);
    for (int round = 0;; ++round) {
        Spline spline{SplineBasis(std::move(knots)), {}};
        const std::int64_t rows = spline.basis.rows();
        std::vector<double> places(rows, 1);
        for (std::int64_t row = 0; row < rows - 2; ++row) {
            places[row] = spline.basis.centre_of(row);
        }
        const std::vector<double> values = function.evaluate(places);
        spline.coefficients = interpolate(spline.basis, places, values, width);
        places.pop_back();
        const std::vector<double> errors = errors_of(function, spline, places, values);
        const auto worst = std::ranges::max_element(errors);
        if (*worst <= tolerance) {
            return spline;
        }
        const std::vector<double> counts =
            counts_for(spline.basis, places, errors, tolerance / 2, round < free_rounds ? 0.6 : 1);
        if (round == most_rounds || !(counts.back() <= most_intervals)) {
            refuse("they must be smooth, but with ", rows, " rows a spline is still off by ",
                   *worst, " at ", places[worst - errors.begin()], " of the cutoff");
        }
        knots = knots_for(places, counts, function.breaks);
    }
}

} // namespace keyreduce::detail::potential
