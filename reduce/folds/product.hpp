#pragma once

// The product of each group as one fold, and its row weights as another.

#include <cstdint>

#include "reduce/folds/fold.hpp"

namespace keyreduce::detail {

/// Runs a `ProductJob` that reads a `Matrix`, multiplies in `Lane`, and writes an `Out`.
template <class Matrix, class Lane, class Out> struct Product : FoldOver<Matrix> {
    using Value = Lane;
    static constexpr int passes = 1;

    template <class P> struct State {
        P product;
    };

    Out out;
    Lane empty;

    KEYREDUCE_INLINE Product(const GroupedRows& rows, Out result, Lane of_empty)
        : FoldOver<Matrix>(rows), out(result), empty(of_empty) {}

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t /*first_row*/, const At& /*at*/) const {
        return {P::all(1)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        state.product = state.product * this->template read<P>(row, at);
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        state.product = state.product * later.product;
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t /*count*/,
                                 const At& at) const {
        store_pack(out, group, 0, at, state.product);
    }

    template <class P, class At>
    KEYREDUCE_INLINE void fill(std::int64_t group, const At& at) const {
        store_pack(out, group, 0, at, P::all(empty));
    }
};

/// Runs a `ProductWeightsJob`. The first pass counts the zeros of a group, and takes the product p
/// of its other rows. The weight of a row x is 0 if another row is 0. Otherwise it is p / x, or p
/// itself if x is 0.
struct ProductWeights : FoldOver<AnyConstFloats> {
    using Value = double;
    static constexpr int passes = 2;
    static constexpr bool ends_with_rows = true;

    template <class P> struct State {
        P product;
        P zeros;
    };

    AnyFloats out;
    AnyConstFloats grad;

    KEYREDUCE_INLINE explicit ProductWeights(const ProductWeightsJob& job)
        : FoldOver(job.rows), out{job.out, job.rows.width, job.out_type},
          grad(matrix_of<AnyConstFloats>(job.grad, job.rows.type)) {}

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t /*first_row*/, const At& /*at*/) const {
        return {P::all(1), P::all(0)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        P x = read<P>(row, at);
        P is_zero = where_equal(x, P::all(0), P::all(1), P::all(0));
        P factor = x + is_zero;
        if constexpr (pass == 0) {
            state.product = state.product * factor;
            state.zeros = state.zeros + is_zero;
        } else {
            store_pack(out, row, 0, at,
                       where_equal(state.zeros, is_zero, state.product / factor, P::all(0)));
        }
    }

    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        if constexpr (pass == 0) {
            state = {state.product * later.product, state.zeros + later.zeros};
        }
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t /*count*/,
                                 const At& at) const {
        if (pass == 0 && grad.data != nullptr) {
            state.product = state.product * load_pack<P>(grad, group, 0, at);
        }
    }
};

} // namespace keyreduce::detail
