#pragma once

// Softmax, its logarithm and logsumexp as one fold, and the gradient of the first two as another.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/folds/fold.hpp"

namespace keyreduce::detail {

/// Returns what is subtracted from a group's rows so that no exponential overflows. That is their
/// maximum, or 0 if the maximum is minus infinity.
template <IsPack P> KEYREDUCE_INLINE P softmax_shift(const P& greatest) {
    return where_equal(greatest, P::all(least_value<typename P::Value>), P::all(0), greatest);
}

/// Returns `total = Σ exp(x - shift)`, but 1 where it is 0. It is 0 only if all x are minus
/// infinity, and their softmax then becomes 0 instead of NaN.
template <IsPack P> KEYREDUCE_INLINE P softmax_divisor(const P& total) {
    return where_equal(total, P::all(0), P::all(1), total);
}

/// Runs a `SoftmaxJob`. The passes find the maximum, sum the exponentials, and store the rows.
struct Softmax : FoldOver<AnyConstFloats> {
    using Value = double;
    using Result = SoftmaxJob::Result;
    static constexpr int passes = 3;
    static constexpr bool ends_with_rows = true;

    template <class P> struct State {
        P greatest;
        P shift;
        /// The sum of the exponentials. For the last pass it becomes the inverse or the logarithm
        /// of that sum.
        P total;
    };

    Result result;
    AnyFloats out;
    AnyConstFloats grad;
    double empty;
    bool precise;

    KEYREDUCE_INLINE explicit Softmax(const SoftmaxJob& job)
        : FoldOver(job.rows), result(job.result), out{job.out, job.rows.width, job.out_type},
          grad(matrix_of<AnyConstFloats>(job.grad, job.rows.type)), empty(job.empty),
          precise(job.out_type == Type::float64) {
        skipped_pass = result == Result::logsumexp ? 2 : -1;
    }

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t /*first_row*/, const At& /*at*/) const {
        return {P::all(least_value<double>), P::all(0), P::all(0)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        P x = read<P>(row, at);
        if constexpr (pass == 0) {
            state.greatest = maximum(x, state.greatest);
        } else if constexpr (pass == 1) {
            state.total = state.total + exponential(x - state.shift, precise);
        } else {
            P y = x - state.shift;
            if (result == Result::log_softmax) {
                y = y - state.total;
            } else {
                y = exponential(y, precise) * state.total;
                y = grad.data != nullptr ? unless_zero(y, y * grad_in(state)) : y;
            }
            store_pack(out, row, 0, at, y);
        }
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        if constexpr (pass == 0) {
            state.greatest = maximum(state.greatest, later.greatest);
        } else if constexpr (pass == 1) {
            state.total = state.total + later.total;
        }
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t /*count*/,
                                 const At& at) const {
        if constexpr (pass == 0) {
            state.shift = softmax_shift(state.greatest);
        } else if constexpr (pass == 1) {
            P divisor = softmax_divisor(state.total);
            if (result == Result::softmax) {
                state.total = P::all(1) / divisor;
                if (grad.data != nullptr) {
                    grad_in(state) = load_pack<P>(grad, group, 0, at);
                }
                return;
            }
            state.total = logarithm(divisor);
            if (result == Result::logsumexp) {
                // A maximum of infinity makes the total NaN, but is itself the result.
                store_pack(out, group, 0, at,
                           where_equal(state.greatest, P::all(-least_value<double>), state.greatest,
                                       state.greatest + state.total));
            }
        }
    }

    template <class P, class At>
    KEYREDUCE_INLINE void fill(std::int64_t group, const At& at) const {
        if (result == Result::logsumexp) {
            store_pack(out, group, 0, at, P::all(empty));
        }
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(bool last, std::int64_t row, Fetch fetch) const {
        values.with_row(row, 0, fetch);
        if (last && result != Result::logsumexp) {
            out.with_row(row, 0, fetch);
        }
    }

private:
    /// The last pass does not read the maximum, so the group's gradient takes its place.
    template <class P> KEYREDUCE_INLINE static P& grad_in(State<P>& state) {
        return state.greatest;
    }
};

/// Runs a `SoftmaxGradientJob`. The first pass takes the sum, and the second stores the rows.
struct SoftmaxGradient : FoldOver<AnyConstFloats> {
    using Value = double;
    static constexpr int passes = 2;
    static constexpr bool ends_with_rows = true;
    static constexpr int inputs = 2;

    template <class P> struct State {
        P total;
    };

    AnyConstFloats grad;
    AnyFloats out;
    bool log;

    KEYREDUCE_INLINE explicit SoftmaxGradient(const SoftmaxGradientJob& job)
        : FoldOver(job.rows), grad(matrix_of<AnyConstFloats>(job.grad, job.rows.type)),
          out{job.out, job.rows.width, job.rows.type}, log(job.log) {}

    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): see `FoldOver`
    KEYREDUCE_INLINE AnyConstFloats input(int number) const { return number == 0 ? values : grad; }

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t /*first_row*/, const At& /*at*/) const {
        return {P::all(0)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        P y = read<P>(row, at);
        P g = read_input<P, 1>(grad, row, at);
        if constexpr (pass == 0) {
            state.total = state.total + (log ? g : y * g);
        } else {
            store_pack(out, row, 0, at,
                       log ? g - (exponential(y, out.type == Type::float64) * state.total)
                           : y * (g - state.total));
        }
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        if constexpr (pass == 0) {
            state.total = state.total + later.total;
        }
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& /*state*/, std::int64_t /*group*/,
                                 std::int64_t /*count*/, const At& /*at*/) const {}

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(bool last, std::int64_t row, Fetch fetch) const {
        values.with_row(row, 0, fetch);
        grad.with_row(row, 0, fetch);
        if (last) {
            out.with_row(row, 0, fetch);
        }
    }
};

} // namespace keyreduce::detail
