#pragma once

// Argmin and argmax as a fold.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/folds/fold.hpp"

namespace keyreduce::detail {

/// Runs a `PositionJob` that reads a `Matrix`, and compares in `Lane`. Row numbers are held in that
/// type too, since a double holds every one of them exactly.
template <class Matrix, class Lane> struct Position : FoldOver<Matrix> {
    using Value = Lane;
    static constexpr int passes = 1;
    static constexpr bool is_ordered = true;

    template <class P> struct State {
        P greatest;
        P row;
    };

    ReverseOrder<Lane> reverse_order;
    Rows<std::int64_t> out;

    KEYREDUCE_INLINE explicit Position(const PositionJob& job)
        : FoldOver<Matrix>(job.rows), reverse_order(job.of_min), out{job.out, job.rows.width} {}

    template <class P, class At>
    KEYREDUCE_INLINE State<P> begin(std::int64_t first_row, const At& at) const {
        return {reverse_order(this->template read<P>(first_row, at)),
                P::all(static_cast<Lane>(first_row))};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void add(State<P>& state, std::int64_t row, const At& at) const {
        merge<pass>(state, begin<P>(row, at));
    }

    /// Rows and pieces arrive in ascending order, so a later one wins only if it is strictly
    /// greater, or is the first NaN.
    template <int pass, class P>
    KEYREDUCE_INLINE void merge(State<P>& state, const State<P>& later) const {
        const auto choose = [&](const P& kept, const P& taken) {
            return P::zip(
                [](auto held, auto x, auto if_kept, auto if_taken) {
                    // NOLINTNEXTLINE(misc-redundant-expression)
                    return ((x <= held) | (held != held)) ? if_kept : if_taken;
                },
                state.greatest, later.greatest, kept, taken);
        };
        state = {choose(state.greatest, later.greatest), choose(state.row, later.row)};
    }

    template <int pass, class P, class At>
    KEYREDUCE_INLINE void finish(State<P>& state, std::int64_t group, std::int64_t /*count*/,
                                 const At& at) const {
        store_pack(out, group, 0, at, state.row);
    }

    template <class P, class At>
    KEYREDUCE_INLINE void fill(std::int64_t group, const At& at) const {
        store_pack(out, group, 0, at, P::all(-1));
    }
};

} // namespace keyreduce::detail
