#pragma once

// The loader and the finish behind var and std, and behind the row weights of those, min and max.
// They compute in float64, where no square of a narrower type overflows or vanishes.

#include <cstdint>

#include "reduce/arithmetic.hpp"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

using AnyFloats = AnyRows<float, double, Float16, BFloat16>;
using AnyConstFloats = AnyRows<const float, const double, const Float16, const BFloat16>;

/// How a row stands to its group.
///
/// A deviation is `(row - shift) - centre`. The shift is the first row of the group, and the centre
/// is the mean of those differences. Nothing then cancels, and a constant group gives exactly 0.
template <class Guard> struct Deviation {
    using Value = double;
    using Element = float;
    static constexpr bool branches = true;
    static constexpr int least_width = 1;
    static constexpr int slots = 0;

    enum class Kind : std::uint8_t {
        /// The row less the shift.
        shifted,
        deviation,
        squared,
        /// 1 where the row equals `extremum`, else 0.
        wins,
    };

    Mapping mapping;
    AnyConstFloats values;
    Kind kind;
    /// Per group. For `deviation` and `squared`.
    Rows<const double> centre{};
    /// Per group, in the type of the values. For `wins`.
    const void* extremum = nullptr;
    /// Per group, or null: a last factor.
    Rows<const double> factor{};
    /// Whether to multiply by two over the rows of the group.
    bool twice_the_share = false;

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
        if (kind == Kind::wins) {
            const AnyConstFloats extremes{extremum, centre.stride, values.type};
            result = if_winner(result, load_pack<Pack>(extremes, group, 0, at), Pack::all(1));
        } else {
            // In float64, sums of this many narrower numbers are exact enough without a shift.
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
        } else if (twice_the_share) {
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
        // An edited inverse can name a last group that has no rows.
        const std::int64_t entry = lesser(mapping.offsets[group], mapping.rows - 1);
        return Guard::checked(mapping.row(entry), mapping.rows);
    }
};

/// Finishes a sum of deviations.
struct Statistic {
    enum class Kind : std::uint8_t {
        mean,
        root_mean,
        /// One over the sum.
        inverse,
        /// One over the count and the root of the mean, but 0 for a sum of 0.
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
        return kind == Kind::root_mean ? sigma : unless_zero(sigma, Pack::all(1) / (rows * sigma));
    }
};

} // namespace keyreduce::detail
