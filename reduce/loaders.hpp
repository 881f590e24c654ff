#pragma once

// A loader tells an engine what one row contributes to its group. Every loader provides:
//
//   Value           The type of the lanes that it produces.
//   Element         The type that it mostly reads. This sets the lanes of a GPU thread.
//   branches        Whether `load` branches at run time. If so, the CPU loads a whole tile per
//                   call, so that it takes each branch once per tile.
//   least_width     The narrowest head that it is used for. The CPU compiles no narrower tiles.
//   slots           The number of rows that it looks up itself for each entry, or 0 without ids.
//   aligned(lanes)  Returns whether all its rows are aligned for accesses of that many lanes.
//   at(row, group)  Returns a *cursor*, which identifies that row in the next two calls.
//   load<Pack>(cursor, head, at)
//                   Returns the lanes at some columns of one head.
//   prefetch(cursor, head, fetch)
//                   Calls `fetch(start)` for each row in memory that is worth prefetching.
//
// On the CPU, a loader with slots is *staged*: it looks up the addresses of many rows before the
// vector loop runs. The loop then passes it a `Staged` cursor, and reads no index itself. Such a
// loader also provides:
//
//   stage(mapping, rows, table)
//                   Stores the addresses in `table[slot][row - rows.begin]`.
//
// `Pack` is the back end's short vector, so one loader serves every instruction set and device. A
// loader that reads indices passes them through the `Guard::checked` of its engine.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/portability.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail {

/// The number of addresses in a slot. A loader is always asked for fewer rows, and may write up to
/// 8 addresses past the last one.
inline constexpr int staged_rows = 384;
using StagedSlot = const void* [staged_rows];

/// The cursor of a staged loader. `cursor[slot]` is the address that was staged for `row`.
struct Staged {
    const void* const* first;
    std::int64_t row;

    /// Returns the cursor for a nested loader, whose own slots begin at `slot`.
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

/// Loads the rows of a matrix as a single head, and converts them from `Stored` to `Lane`. `per`
/// says whether an input row reads its own row of the matrix, or that of its group.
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

/// Loads rows for a max, and reverses their order if the max stands in for a min.
template <class Stored> struct LoadReversed : Load<Stored, Arithmetic<Stored>, Per::row> {
    ReverseOrder<Arithmetic<Stored>> reverse_order;

    template <class Pack, class At>
    KEYREDUCE_INLINE Pack load(const Stored* cursor, std::int64_t /*head*/, const At& at) const {
        return reverse_order(Pack::load(cursor, at));
    }
};

} // namespace keyreduce::detail
