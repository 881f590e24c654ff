#pragma once

// A *fold* is a combiner with several accumulators, which may make several *passes* over the rows
// of a group. A softmax, for example, finds the maximum, then sums exponentials, and then stores a
// result for each row. An engine makes all passes over a short group at once, while its rows are in
// the cache. It cuts a long group into pieces, and merges their states after each pass.
//
// Every fold provides the following. `P` is a pack of `Value`, and `at` names its columns.
//
//   Value                     The type of the lanes. It usually has 64 bits, so that one compiled
//                             loop serves all floating-point types, and long sums need no carries.
//   passes                    The number of passes.
//   ends_with_rows            Whether the last pass only stores rows, and so has nothing to merge.
//   is_ordered                Whether `merge` relies on its second piece holding the later rows.
//   inputs, input(i)          The matrices of which `add` reads a row.
//   State<P>                  The accumulators of a group, and what earlier passes have found.
//   begin<P>(first_row, at)   Returns the state before the first pass.
//   visits(pass)              Returns whether this pass has to visit the rows.
//   may_skip(pass, count)     Returns whether an engine may leave out that visit, for a group of
//                             `count` rows.
//   add<pass>(state, row, at) Takes in one row. Only the last pass may store a result for the row.
//   merge<pass>(state, later) Takes in the state of a later piece. Both pieces began this pass with
//                             copies of one state.
//   finish<pass>(state, group, count, at)
//                             Ends a pass over a group of `count > 0` rows, and prepares the next.
//                             It runs once per group, even if the pass visited no rows.
//   fill<P>(group, at)        Stores the results of a group without rows.
//   prefetch(last, row, fetch)
//                             Calls `fetch(start)` for that row of each input. If the last pass is
//                             about to be made, it does so for the output too.
//
// Beside the arithmetic of reduce/arithmetic.hpp, a back end provides these for packs of double:
//
//   multiply_add(a, b, c)     `a * b + c`, which may be rounded only once.
//   exponential(x, precise)   exp(x). Unless `precise` is true, it may be as coarse as float32.
//   logarithm(x)              log(x) for 1 <= x < 2^64, or NaN for NaN.

#include <cstdint>

#include "reduce/arithmetic.hpp"
#include "reduce/combiners.hpp"
#include "reduce/folds/jobs.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

using AnyFloats = AnyRows<float, double, Float16, BFloat16>;
using AnyConstFloats = AnyRows<const float, const double, const Float16, const BFloat16>;
using AnyConstIntegers = AnyRows<const std::int64_t, const std::int32_t>;

/// Returns a matrix of any of the types that `Matrix` allows.
template <class Matrix> KEYREDUCE_INLINE Matrix matrix_of(const Input& input, Type type) {
    return {input.data, input.stride, type};
}

/// Columns whose lanes an engine has loaded already, for each input of a fold. A GPU passes this to
/// `add` as `at`, so that the loads of several rows are in flight together.
template <class P, int inputs> struct Preloaded {
    std::int64_t column;
    P lanes[inputs];

    KEYREDUCE_INLINE operator std::int64_t() const { return column; } // NOLINT(misc-explicit-*)
};

/// Returns the lanes at `at` in one row of `matrix`, which is the input number `input` of a fold.
template <class P, int input, class Matrix, class At>
KEYREDUCE_INLINE P read_input(const Matrix& matrix, std::int64_t row, const At& at) {
    return load_pack<P>(matrix, row, 0, at);
}

template <class P, int input, class Matrix, int inputs>
KEYREDUCE_INLINE P read_input(const Matrix& /*matrix*/, std::int64_t /*row*/,
                              const Preloaded<P, inputs>& at) {
    return at.lanes[input];
}

/// The base of a fold over a `Matrix`. A fold with a result per group hides `fill` with its own,
/// and one with further matrices hides `inputs`, `input` and `prefetch`.
template <class Matrix> struct FoldOver {
    static constexpr bool ends_with_rows = false;
    static constexpr bool is_ordered = false;
    static constexpr int inputs = 1;

    Matrix values;
    /// The pass that this job does not need, or -1.
    int skipped_pass = -1;

    KEYREDUCE_INLINE explicit FoldOver(const GroupedRows& rows)
        : values(matrix_of<Matrix>(rows.values, rows.type)) {}

    KEYREDUCE_INLINE Matrix input(int /*number*/) const { return values; }

    KEYREDUCE_INLINE bool visits(int pass) const { return pass == 0 || pass != skipped_pass; }

    KEYREDUCE_INLINE bool may_skip(int /*pass*/, std::int64_t /*count*/) const { return false; }

    template <class P, class At>
    KEYREDUCE_INLINE void fill(std::int64_t /*group*/, const At& /*at*/) const {}

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(bool /*last*/, std::int64_t row, Fetch fetch) const {
        values.with_row(row, 0, fetch);
    }

    template <class P, class At> KEYREDUCE_INLINE P read(std::int64_t row, const At& at) const {
        return read_input<P, 0>(values, row, at);
    }
};

/// Returns `then` in the lanes where `a == b`, and `otherwise` in the others.
template <IsPack P>
KEYREDUCE_INLINE P where_equal(const P& a, const P& b, const P& then, const P& otherwise) {
    return P::zip([](auto x, auto y, auto t, auto o) { return x == y ? t : o; }, a, b, then,
                  otherwise);
}

/// Returns the variance of n rows x, from Σ d, Σ d² and 1 / n. With `d = x - centre`, for any
/// centre,
///
///   var = (Σ d² - (Σ d)² / n) / n
template <IsPack P>
KEYREDUCE_INLINE P variance_of(const P& deviations, const P& squares, const P& inverse_count) {
    P offset = deviations * inverse_count;
    // This form gives infinity, and not NaN, if only the squares have overflowed.
    P excess =
        where_equal(squares, P::all(-least_value<double>), offset * P::all(0), offset * deviations);
    return maximum((squares - excess) * inverse_count, P::all(0));
}

} // namespace keyreduce::detail
