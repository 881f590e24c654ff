#pragma once

// A loader tells an engine what one row contributes to its group. It has
//
//   Value                     the type of the lanes that it produces
//   Element                   the type that it reads from memory
//   aligned(lanes)            whether all its rows start on a multiple of that many elements
//   at(row, group)            a cursor, computed once per row
//   load<Pack>(cursor, column)  the lanes that start at `column`
//   address(cursor, column)   the memory worth prefetching for that load
//
// `Pack` is the back end's short vector, so one loader serves every instruction set and device.

#include <cstdint>

#include "reduce/portability.hpp"

namespace keyreduce::detail {

/// A matrix whose rows are dense and lie `stride` elements apart.
template <class T> struct Rows {
    T* data;
    std::int64_t stride;

    KEYREDUCE_INLINE T* operator[](std::int64_t row) const { return data + (row * stride); }

    KEYREDUCE_INLINE bool aligned(int lanes) const {
        return stride % lanes == 0 &&
               reinterpret_cast<std::uintptr_t>(data) % (lanes * sizeof(T)) == 0;
    }
};

/// Whether a matrix has one row per input row or one per group.
enum class Per : std::uint8_t { row, group };

/// Loads the rows of a matrix of `Stored`, converted to `Lane`.
template <class Stored, class Lane, Per per> struct Load {
    using Value = Lane;
    using Element = Stored;
    using Cursor = const Stored*;

    Rows<const Stored> matrix;

    KEYREDUCE_INLINE bool aligned(int lanes) const { return matrix.aligned(lanes); }

    KEYREDUCE_INLINE Cursor at(std::int64_t row, std::int64_t group) const {
        return matrix[per == Per::row ? row : group];
    }

    template <class Pack> KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t column) const {
        return Pack::load(cursor + column);
    }

    KEYREDUCE_INLINE const Stored* address(Cursor cursor, std::int64_t column) const {
        return cursor + column;
    }
};

} // namespace keyreduce::detail
