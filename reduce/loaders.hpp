#pragma once

// A loader tells an engine what one row contributes to its group. It has
//
//   Value                      the type of the lanes that it produces
//   Element                    the type that it mostly reads, which sets the lanes of a GPU thread
//   branches                   whether `load` branches. The CPU then loads a whole tile at once
//   least_width                a promise that spares the CPU the code for narrower heads
//   aligned(lanes)             whether all its rows are aligned for that many lanes
//   at(row, group)             a cursor for that row
//   load<Pack>(cursor, head, at)   the lanes at some columns of a head
//   prefetch(cursor, head, fetch)  calls `fetch(start)` for each row that is worth fetching ahead
//   slots                      0, or how many pointers it keeps per row when it is *staged*
//   stage(mapping, rows, table)    for a staged loader: fills `table[slot][row - rows.begin]`. The
//                              CPU then passes it a `Staged` cursor, and its loops read no index
//   add_to(total, cursor, head, tile)   optional, for sums on the CPU: stands in for `load`
//
// `Pack` is the back end's short vector, so one loader serves every instruction set and device.
// A loader that reads indices passes them through the `Guard::checked` of its engine.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/portability.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

/// The length of a slot. A loader is asked for fewer rows, and may write up to 8 past them.
inline constexpr int staged_rows = 384;
using StagedSlot = const void* [staged_rows];

/// A column of the table that a staged loader filled.
struct Staged {
    const void* const* first;
    std::int64_t row;

    /// The cursor for a part of the loader, whose slots begin at `slot`.
    KEYREDUCE_INLINE Staged from(int slot) const {
        return {first + (std::int64_t{slot} * staged_rows), row};
    }

    KEYREDUCE_INLINE Staged ahead(std::int64_t rows) const { return {first + rows, row + rows}; }

    KEYREDUCE_INLINE const void* operator[](int slot) const {
        return first[std::int64_t{slot} * staged_rows];
    }
};

/// Whether a matrix has one row per input row or one per group.
enum class Per : std::uint8_t { row, group };

/// Loads the rows of a matrix of `Stored`, converted to `Lane`, as one head.
template <class Stored, class Lane, Per per> struct Load {
    using Value = Lane;
    using Element = Stored;
    using Cursor = const Stored*;
    static constexpr bool branches = false;
    static constexpr int least_width = 1;
    static constexpr int slots = 0;

    Rows<const Stored> matrix;

    KEYREDUCE_INLINE bool aligned(int lanes) const { return matrix.aligned(lanes); }

    KEYREDUCE_INLINE Cursor at(std::int64_t row, std::int64_t group) const {
        return matrix[per == Per::row ? row : group];
    }

    template <class Pack, class At>
    KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t /*head*/, const At& at) const {
        return Pack::load(cursor, at);
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(Cursor cursor, std::int64_t /*head*/, Fetch fetch) const {
        fetch(cursor);
    }
};

/// Loads rows through a mirror.
template <class Stored> struct LoadReversed : Load<Stored, Arithmetic<Stored>, Per::row> {
    ReverseOrder<Arithmetic<Stored>> reverse_order;

    template <class Pack, class At>
    KEYREDUCE_INLINE Pack load(const Stored* cursor, std::int64_t /*head*/, const At& at) const {
        return reverse_order(Pack::load(cursor, at));
    }
};

} // namespace keyreduce::detail
