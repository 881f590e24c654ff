#pragma once

// Sum, mean, var, std, min and max as one fold, and their joint gradient as another.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/folds/fold.hpp"

namespace keyreduce::detail {

/// The first two passes of both folds. They take the sums that `variance_of` needs.
///
/// The first pass takes the group's first row as the centre. The subtraction in that formula then
/// cancels at most log2(n) bits, which float64 can spare if the rows have a narrower type. For
/// float64 rows, and for very many, the second pass sums the deviations again, from the mean. That
/// pass also counts the rows that tie for the min and the max, which only the gradient needs.
struct Moments : FoldOver<AnyConstFloats> {
    using Value = double;

    template <class P> struct State {
        P total;
        P least;
        P greatest;
        P centre;
        /// Σ d and Σ d².
        P deviations;
        P squares;
        P least_ties;
        P greatest_ties;
    };

    bool recentres;
    bool counts_ties;

    KEYREDUCE_INLINE Moments(const GroupedRows& rows, bool needs_variance, bool needs_ties)
        : FoldOver(rows),
          recentres(needs_variance && (rows.type == Type::float64 || rows.mapping.rows >= 1 << 28)),
          counts_ties(needs_ties) {
        skipped_pass = recentres || counts_ties ? -1 : 1;
    }

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t first_row, const At& at) const {
        P first = read<P>(first_row, at);
        P zero = P::all(0);
        return {zero, first, first, first, zero, zero, zero, zero};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        P x = read<P>(row, at);
        P deviation = x - state.centre;
        if constexpr (pass == 0) {
            state.total = state.total + x;
            state.squares = multiply_add(deviation, deviation, state.squares);
            state.least = lower(x, state.least);
            state.greatest = higher_or_nan(x, state.greatest);
        } else {
            if (recentres) {
                state.deviations = state.deviations + deviation;
                state.squares = multiply_add(deviation, deviation, state.squares);
            }
            state.least_ties = state.least_ties + if_winner(x, state.least, P::all(1));
            state.greatest_ties = state.greatest_ties + if_winner(x, state.greatest, P::all(1));
        }
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        if constexpr (pass == 0) {
            state.total = state.total + later.total;
            state.squares = state.squares + later.squares;
            state.least = lower(later.least, state.least);
            state.greatest = higher_or_nan(later.greatest, state.greatest);
        } else if constexpr (pass == 1) {
            if (recentres) {
                state.deviations = state.deviations + later.deviations;
                state.squares = state.squares + later.squares;
            }
            state.least_ties = state.least_ties + later.least_ties;
            state.greatest_ties = state.greatest_ties + later.greatest_ties;
        }
    }

    template <class P>
    KEYREDUCE_INLINE void finish_first_pass(State<P>& state, std::int64_t count) const {
        P rows = P::all(static_cast<double>(count));
        // Only the max has kept track of NaN.
        state.least = where_equal(state.greatest, state.greatest, state.least, state.greatest);
        if (recentres) {
            // A rounded mean can lie outside the range of the rows. Within that range, a constant
            // group has deviations of exactly 0.
            state.centre = lower(maximum(state.total / rows, state.least), state.greatest);
            state.squares = P::all(0);
        } else {
            state.deviations = state.total - (rows * state.centre);
        }
    }

    /// Returns the variance after the second pass. `inverse_count` is 1 / n.
    template <class P>
    KEYREDUCE_INLINE static P variance(const State<P>& state, const P& inverse_count) {
        return variance_of(state.deviations, state.squares, inverse_count);
    }

private:
    /// Returns the lesser of each pair of lanes, or `held` if either is NaN.
    template <class P> KEYREDUCE_INLINE static P lower(const P& x, const P& held) {
        return P::zip([](auto a, auto b) { return a < b ? a : b; }, x, held);
    }

    /// Does what `maximum` does, but only one instruction has to wait for `held`.
    template <class P> KEYREDUCE_INLINE static P higher_or_nan(const P& x, const P& held) {
        return where_equal(x, x, P::zip([](auto a, auto b) { return a > b ? a : b; }, x, held), x);
    }
};

/// Runs a `StatisticsJob`.
struct Statistics : Moments {
    static constexpr int passes = 2;

    StatisticsJob job;

    KEYREDUCE_INLINE explicit Statistics(const StatisticsJob& given)
        : Moments(given.rows, wants(given, Op::var) || wants(given, Op::std), false), job(given) {}

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t count,
                                 const At& at) const {
        if constexpr (pass == 0) {
            finish_first_pass(state, count);
        } else {
            P rows = P::all(static_cast<double>(count));
            P var = variance(state, P::all(1 / static_cast<double>(count)));
            P results[statistic_count] = {state.total, state.total / rows, var,
                                          var.sqrt(),  state.least,        state.greatest};
            store(group, at, results, 1);
        }
    }

    template <class P, class At>
    KEYREDUCE_INLINE void fill(std::int64_t group, const At& at) const {
        P empty = P::all(job.empty);
        store(group, at, &empty, 0);
    }

private:
    KEYREDUCE_INLINE static bool wants(const StatisticsJob& job, Op op) {
        return job.out[static_cast<int>(op)] != nullptr;
    }

    /// Stores `results[op * step]` for each op that is wanted.
    template <class P, class At>
    KEYREDUCE_INLINE void store(std::int64_t group, const At& at, const P* results,
                                std::int64_t step) const {
        KEYREDUCE_UNROLL(statistic_count)
        for (int op = 0; op < statistic_count; ++op) {
            if (job.out[op] != nullptr) {
                store_pack(AnyFloats{job.out[op], job.rows.width, values.type}, group, 0, at,
                           results[op * step]);
            }
        }
    }
};

/// Runs a `StatisticsGradientJob`. With the gradient g of each statistic, the third pass stores
///
///   g_sum + g_mean / n + (2 g_var + g_std / σ) (x - mean) / n
///         + [x = min] g_min / ties + [x = max] g_max / ties
///
/// The term of std is left out where σ is 0.
struct StatisticsGradient : Moments {
    static constexpr int passes = 3;
    static constexpr bool ends_with_rows = true;

    StatisticsGradientJob job;
    AnyFloats out;
    bool has_variance;

    KEYREDUCE_INLINE explicit StatisticsGradient(const StatisticsGradientJob& given)
        : Moments(given.rows, has(given, Op::var) || has(given, Op::std),
                  has(given, Op::min) || has(given, Op::max)),
          job(given), out{given.out, given.rows.width, given.out_type},
          has_variance(has(given, Op::var) || has(given, Op::std)) {}

    /// Turns the sums of the second pass into the coefficients of the third, in place.
    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t count,
                                 const At& at) const {
        if constexpr (pass == 0) {
            finish_first_pass(state, count);
        } else if constexpr (pass == 1) {
            P grads[statistic_count];
            KEYREDUCE_UNROLL(statistic_count)
            for (int op = 0; op < statistic_count; ++op) {
                const auto grad = matrix_of<AnyConstFloats>(job.grads[op], values.type);
                grads[op] = grad.data != nullptr ? load_pack<P>(grad, group, 0, at) : P::all(0);
            }
            const auto grad_of = [&](Op op) { return grads[static_cast<int>(op)]; };
            P inverse_count = P::all(1 / static_cast<double>(count));
            P slope = grad_of(Op::var) * P::all(2);
            if (has(job, Op::std)) {
                P sigma = variance(state, inverse_count).sqrt();
                slope = slope + unless_zero(sigma, grad_of(Op::std) / sigma);
            }
            slope_in(state) = slope * inverse_count;
            state.deviations = state.deviations * inverse_count;
            constant_in(state) = grad_of(Op::sum) + (grad_of(Op::mean) * inverse_count);
            if (counts_ties) {
                state.least_ties = grad_of(Op::min) / state.least_ties;
                state.greatest_ties = grad_of(Op::max) / state.greatest_ties;
            }
        }
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        if constexpr (pass < 2) {
            Moments::add<pass>(state, row, at);
        } else {
            P x = read<P>(row, at);
            P grad = constant_in(state);
            if (has_variance) {
                grad = multiply_add((x - state.centre) - state.deviations, slope_in(state), grad);
            }
            if (counts_ties) {
                grad = grad + if_winner(x, state.least, state.least_ties) +
                       if_winner(x, state.greatest, state.greatest_ties);
            }
            store_pack(out, row, 0, at, grad);
        }
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(bool last, std::int64_t row, Fetch fetch) const {
        values.with_row(row, 0, fetch);
        if (last) {
            out.with_row(row, 0, fetch);
        }
    }

private:
    KEYREDUCE_INLINE static bool has(const StatisticsGradientJob& job, Op op) {
        return job.grads[static_cast<int>(op)].data != nullptr;
    }

    template <class P> KEYREDUCE_INLINE static P& constant_in(State<P>& state) {
        return state.total;
    }

    template <class P> KEYREDUCE_INLINE static P& slope_in(State<P>& state) {
        return state.squares;
    }
};

} // namespace keyreduce::detail
