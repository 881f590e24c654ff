#pragma once

// The folds for one statistic alone. Those of statistics.hpp hold eight accumulators, whichever
// statistics are asked for. These hold two or three, which is little enough for memory to set their
// speed. That makes the gradient of wide, sorted rows up to three times as fast. Only the CPU has
// them.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/folds/fold.hpp"

namespace keyreduce::detail {

/// What the two folds below share. They read an `In`, compute in `Lane`, and write an `Out`.
template <class In, class Lane, class Out> struct SingleFold : FoldOver<In> {
    using Value = Lane;
    static constexpr int passes = 3;

    Out out;
    In grad;

    KEYREDUCE_INLINE explicit SingleFold(const SingleStatisticJob& job)
        : FoldOver<In>(job.rows), out{job.out, job.rows.width, job.out_type},
          grad(matrix_of<In>(job.grad, job.rows.type)) {
        this->skipped_pass = gives_gradient() ? -1 : 2;
    }

    KEYREDUCE_INLINE bool gives_gradient() const { return grad.data != nullptr; }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(bool last, std::int64_t row, Fetch fetch) const {
        this->values.with_row(row, 0, fetch);
        if (last && gives_gradient()) {
            out.with_row(row, 0, fetch);
        }
    }
};

/// Computes var or std, or their gradient:
///
///   var   grad (x - mean) / (n / 2)
///   std   grad (x - mean) / (n σ), or 0 if σ is 0
///
/// The centre starts as the group's first row, and the first pass moves it to the mean. The second
/// pass takes the two sums that `variance_of` needs, and the third stores the gradient.
struct Variance : SingleFold<AnyConstFloats, double, AnyFloats> {
    template <class P> struct State {
        P centre;
        /// Σ d. For the last pass it becomes Σ d / n, which is `mean - centre`.
        P deviations;
        /// Σ d². For the last pass it becomes the factor of `x - mean`.
        P squares;
    };

    bool takes_root;
    double empty;

    KEYREDUCE_INLINE explicit Variance(const SingleStatisticJob& job)
        : SingleFold(job), takes_root(job.op == Op::std), empty(job.empty) {}

    template <class P, class At>
    KEYREDUCE_INLINE void fill(std::int64_t group, const At& at) const {
        if (!gives_gradient()) {
            store_pack(out, group, 0, at, P::all(empty));
        }
    }

    /// Around one of the rows, the subtraction magnifies the sums' relative error of n 2^-53 by at
    /// most n. Up to 2^13 rows that stays below the rounding of float32, without the first pass.
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
    KEYREDUCE_INLINE bool may_skip(int pass, std::int64_t count) const {
        return pass == 0 && values.type != Type::float64 && count <= 1 << 13;
    }

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t first_row, const At& at) const {
        return {read<P>(first_row, at), P::all(0), P::all(0)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        P deviation = read<P>(row, at) - state.centre;
        if constexpr (pass < 2) {
            state.deviations = state.deviations + deviation;
        }
        if constexpr (pass == 1) {
            state.squares = multiply_add(deviation, deviation, state.squares);
        }
        if constexpr (pass == 2) {
            store_pack(out, row, 0, at, (deviation - state.deviations) * state.squares);
        }
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        if constexpr (pass < 2) {
            state.deviations = state.deviations + later.deviations;
            state.squares = state.squares + later.squares;
        }
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t count,
                                 const At& at) const {
        P share = P::all(1 / static_cast<double>(count));
        if constexpr (pass == 0) {
            if (!may_skip(pass, count)) {
                state.centre = state.centre + (state.deviations * share);
            }
            state.deviations = P::all(0);
        } else if constexpr (pass == 1) {
            P result = variance_of(state.deviations, state.squares, share);
            result = takes_root ? result.sqrt() : result;
            if (gives_gradient()) {
                P divisor =
                    P::all(static_cast<double>(count)) * (takes_root ? result : P::all(0.5));
                state = {state.centre, state.deviations * share,
                         unless_zero(divisor, load_pack<P>(grad, group, 0, at) / divisor)};
            } else {
                store_pack(out, group, 0, at, result);
            }
        }
    }
};

/// Computes the gradient of a min or max. The passes find the extremum, count the rows that tie for
/// it, and store each one's share. Comparisons are exact, so `Lane` need be no wider than the rows.
template <class In, class Lane, class Out> struct Extreme : SingleFold<In, Lane, Out> {
    template <class P> struct State {
        P extremum;
        /// The number of ties. For the last pass it becomes the share of each.
        P ties;
    };

    ReverseOrder<Lane> reverse_order;

    KEYREDUCE_INLINE explicit Extreme(const SingleStatisticJob& job)
        : SingleFold<In, Lane, Out>(job), reverse_order(job.op == Op::min) {}

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t /*first_row*/, const At& /*at*/) const {
        return {P::all(least_value<Lane>), P::all(0)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        P x = this->template read<P>(row, at);
        if constexpr (pass == 0) {
            state.extremum = maximum(reverse_order(x), state.extremum);
        } else if constexpr (pass == 1) {
            state.ties = state.ties + if_winner(x, state.extremum, P::all(1));
        } else {
            store_pack(this->out, row, 0, at, if_winner(x, state.extremum, state.ties));
        }
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        if constexpr (pass == 0) {
            state.extremum = maximum(state.extremum, later.extremum);
        } else if constexpr (pass == 1) {
            state.ties = state.ties + later.ties;
        }
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t /*count*/,
                                 const At& at) const {
        if constexpr (pass == 0) {
            state.extremum = reverse_order(state.extremum);
        } else if constexpr (pass == 1) {
            state.ties = load_pack<P>(this->grad, group, 0, at) / state.ties;
        }
    }
};

using Extreme32 = Extreme<AnyRows<const float, const Float16, const BFloat16>, float,
                          AnyRows<float, Float16, BFloat16>>;
using Extreme64 = Extreme<AnyRows<const double>, double, AnyRows<double>>;

} // namespace keyreduce::detail
