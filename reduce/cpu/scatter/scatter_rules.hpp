#pragma once

// A rule tells a scatter what its accumulators hold. Every rule provides:
//
//   State                   The accumulator of one group and column.
//   start()                 The state of no rows.
//   add(state, value, row)  Takes in one element.
//   merge(state, later)     Takes in the state of a later piece.
//   result(state, job)      The number that is stored.
//
// Include this header only in files that are compiled once per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/scatter/scatter_loops.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Sums or multiplies in float64. Integers are taken as unsigned, so that they may wrap around.
template <class Value, bool multiplies> struct Float64Accumulator {
    using State = std::conditional_t<std::is_integral_v<Value>, std::uint64_t, double>;

    explicit Float64Accumulator(const ScatterJob& /*job*/) {}

    State start() const { return multiplies ? 1 : 0; }
    void add(State& state, Value value, std::int64_t /*row*/) const {
        merge(state, static_cast<State>(value));
    }
    void merge(State& state, State later) const {
        state = multiplies ? state * later : state + later;
    }
    State result(State state, const ScatterJob& /*job*/) const { return state; }
};

/// Sums float64, for which there is no wider type. A second number collects the exact rounding
/// error of each addition (Knuth's two-sum), so the error does not grow with the group.
struct CompensatedRule {
    struct State {
        double sum;
        double error;
    };

    explicit CompensatedRule(const ScatterJob& /*job*/) {}

    static State start() { return {0, 0}; }
    static void add(State& state, double value, std::int64_t /*row*/) {
        const double sum = state.sum + value;
        const double added = sum - state.sum;
        state = {sum, state.error + ((state.sum - (sum - added)) + (value - added))};
    }
    static void merge(State& state, State later) {
        add(state, later.sum, 0);
        state.error += later.error;
    }
    static double result(State state, const ScatterJob& /*job*/) {
        // Beside an infinite sum, the error is NaN.
        return __builtin_isfinite(state.error) != 0 ? state.sum + state.error : state.sum;
    }
};

/// Finds a max, or a min as the max in reversed order. NaN propagates.
template <class Value> struct ExtremeRule {
    using State = Value;

    ReverseOrder<Value> reverse_order;

    explicit ExtremeRule(const ScatterJob& job)
        : reverse_order(job.op == ScatterOp::min || job.op == ScatterOp::argmin) {}

    Value ordered(Value value) const { return reverse_order(Pack<Value, 1>{value}).vector; }

    State start() const { return least_value<Value>; }
    void add(State& state, Value value, std::int64_t /*row*/) const {
        merge(state, ordered(value));
    }
    void merge(State& state, State later) const {
        // The branch is taken only for NaN, and the other line is one max instruction.
        if (later != later) [[unlikely]] { // NOLINT(misc-redundant-expression)
            state = later;
        }
        state = later > state ? later : state;
    }
    Value result(State state, const ScatterJob& /*job*/) const { return ordered(state); }
};

/// Finds the first row that attains a min or max, or that holds NaN.
template <class Value> struct PositionRule {
    struct State {
        Value best;
        /// This is -1 as long as the group has no rows.
        std::int64_t row;
    };

    ExtremeRule<Value> extreme;

    explicit PositionRule(const ScatterJob& job) : extreme(job) {}

    State start() const { return {extreme.start(), -1}; }
    void add(State& state, Value value, std::int64_t row) const {
        merge(state, {extreme.ordered(value), row});
    }
    void merge(State& state, State later) const {
        // A branch on the winner would often be mispredicted, so the row is chosen with a mask.
        const int is_number = state.best == state.best; // NOLINT(misc-redundant-expression)
        const int beats = is_number & int{!(later.best <= state.best)};
        const std::int64_t wins = -std::int64_t{beats | int{state.row < 0}};
        state.row ^= (state.row ^ later.row) & wins;
        extreme.merge(state.best, later.best);
    }
    std::int64_t result(State state, const ScatterJob& job) const {
        if (state.row < 0) {
            return job.empty.integer;
        }
        return job.index.period == 1 ? state.row : state.row / job.index.period;
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
