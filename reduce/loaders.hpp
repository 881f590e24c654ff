#pragma once

// A loader tells an engine what one row contributes to its group. It has
//
//   Value                      the type of the lanes that it produces
//   Element                    the type that it mostly reads, which sets the lanes of a GPU thread
//   branches                   whether `load` branches. The CPU then loads a whole tile at once
//   least_width                a promise that spares the CPU the code for narrower heads
//   aligned(lanes)             whether all its rows are aligned for that many lanes
//   at(row, group, head)       a cursor, computed once per row and head
//   load<Pack>(cursor, at)     the lanes at some columns of that head
//   prefetch(row, head, fetch) calls `fetch.row(start)` or `fetch.element(address)` for the memory
//                              worth fetching ahead
//
// `Pack` is the back end's short vector, so one loader serves every instruction set and device.
// A loader that reads indices passes them through the `Guard::checked` of its engine.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/portability.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

/// Whether a matrix has one row per input row or one per group.
enum class Per : std::uint8_t { row, group };

/// Loads the rows of a matrix of `Stored`, converted to `Lane`, as one head.
template <class Stored, class Lane, Per per> struct Load {
    using Value = Lane;
    using Element = Stored;
    using Cursor = const Stored*;
    static constexpr bool branches = false;
    static constexpr int least_width = 1;

    Rows<const Stored> matrix;

    KEYREDUCE_INLINE bool aligned(int lanes) const { return matrix.aligned(lanes); }

    KEYREDUCE_INLINE Cursor at(std::int64_t row, std::int64_t group, std::int64_t /*head*/) const {
        return matrix[per == Per::row ? row : group];
    }

    template <class Pack, class At> KEYREDUCE_INLINE Pack load(Cursor cursor, const At& at) const {
        return Pack::load(cursor, at);
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(std::int64_t row, std::int64_t /*head*/, Fetch fetch) const {
        if constexpr (per == Per::row) {
            fetch.row(matrix[row]);
        }
    }
};

/// Loads rows through a mirror.
template <class Stored> struct LoadMirrored : Load<Stored, Arithmetic<Stored>, Per::row> {
    Mirror<Arithmetic<Stored>> mirror;

    template <class Pack, class At>
    KEYREDUCE_INLINE Pack load(const Stored* cursor, const At& at) const {
        return mirror(Pack::load(cursor, at));
    }
};

} // namespace keyreduce::detail
