#pragma once

// The loader and the finishing step that compute var and std. They also compute the row weights,
// which are the derivatives of var, std, min and max by each row. They work in float64, where the
// square of a narrower type neither overflows nor underflows.

#include <cstdint>

#include "reduce/arithmetic.hpp"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

using AnyFloats = AnyRows<float, double, Float16, BFloat16>;
using AnyConstFloats = AnyRows<const float, const double, const Float16, const BFloat16>;

/// Loads a quantity that compares a row with its group.
///
/// A deviation from the mean is computed as `(row - shift) - centre`. The shift is the first row of
/// the group, and the centre is the group's mean of `row - shift`. That avoids cancellation when
/// the mean is large, and a constant group gives exactly 0.
template <class Guard> struct Deviation {
    using Value = double;
    using Element = float;
    static constexpr bool branches = true;
    static constexpr int least_width = 1;
    static constexpr int slots = 0;

    enum class Kind : std::uint8_t {
        /// `row - shift`.
        shifted,
        /// `(row - shift) - centre`.
        deviation,
        /// The square of the deviation.
        squared,
        /// 1 where the row equals the min or max of its group, and 0 elsewhere.
        is_extremum,
    };

    Mapping mapping;
    AnyConstFloats values;
    Kind kind;
    /// The centre of each group. The kinds `deviation` and `squared` read it.
    Rows<const double> centre{};
    /// The min or max of each group, in the type of the values and with the stride of `centre`.
    const void* extremum = nullptr;
    /// If this is not null, the result is multiplied by its group's row of this matrix.
    Rows<const double> factor{};
    /// Whether the result is multiplied by 2 / n instead, where n is the number of rows in the
    /// group.
    bool times_two_over_count = false;

    struct Cursor {
        std::int64_t row;
        std::int64_t group;
    };

    KEYREDUCE_INLINE bool aligned(int lanes) const { return values.aligned(lanes); }

    KEYREDUCE_INLINE Cursor at(std::int64_t row, std::int64_t group) const { return {row, group}; }

    template <class Pack, class At>
    KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t /*head*/, const At& at) const {
        const auto [row, group] = cursor;
        Pack result = load_pack<Pack>(values, row, 0, at);
        if (kind == Kind::is_extremum) {
            const AnyConstFloats extremes{extremum, centre.stride, values.type};
            result = if_winner(result, load_pack<Pack>(extremes, group, 0, at), Pack::all(1));
        } else {
            // Narrower types need no shift below 2^28 rows, because float64 has enough spare bits
            // for their sum.
            if (values.type == Type::float64 || mapping.rows >= 1 << 28) {
                result = result - load_pack<Pack>(values, first_row(group), 0, at);
            }
            if (kind != Kind::shifted) {
                result = result - Pack::load(centre[group], at);
            }
            if (kind == Kind::squared) {
                result = result * result;
            }
        }
        if (factor.data != nullptr) {
            result = result * Pack::load(factor[group], at);
        } else if (times_two_over_count) {
            const std::int64_t count = greater<std::int64_t>(mapping.count(group), 1);
            result = result * Pack::all(2 / static_cast<double>(count));
        }
        return result;
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(Cursor cursor, std::int64_t /*head*/, Fetch fetch) const {
        values.with_row(cursor.row, 0, fetch);
    }

private:
    KEYREDUCE_INLINE std::int64_t first_row(std::int64_t group) const {
        // If a user has edited a plan's inverse, it can name a last group that has no rows.
        const std::int64_t entry = lesser(mapping.offsets[group], mapping.rows - 1);
        return Guard::checked(mapping.row(entry), mapping.rows);
    }
};

/// Turns the `total` of a group of n rows into a statistic.
struct Statistic {
    enum class Kind : std::uint8_t {
        /// total / n.
        mean,
        /// sqrt(total / n), which is σ if the total is a sum of squared deviations.
        sigma,
        /// 1 / total.
        inverse,
        /// 1 / (n σ) with σ = sqrt(total / n), or 0 if σ is 0.
        inverse_sigma,
    };

    Kind kind;

    template <class Pack>
    KEYREDUCE_INLINE Pack operator()(const Pack& total, std::int64_t count) const {
        Pack rows = Pack::all(static_cast<double>(count));
        if (kind == Kind::inverse) {
            return Pack::all(1) / total;
        }
        Pack mean = total / rows;
        if (kind == Kind::mean) {
            return mean;
        }
        Pack sigma = mean.sqrt();
        return kind == Kind::sigma ? sigma : unless_zero(sigma, Pack::all(1) / (rows * sigma));
    }
};

} // namespace keyreduce::detail
