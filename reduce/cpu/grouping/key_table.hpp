#pragma once

#include <cstdint>
#include <span>

namespace keyreduce::detail::cpu {

/// One column of a key table, whose keys lie `stride` elements apart.
template <class Key> struct Column {
    const Key* data;
    std::int64_t stride;

    Key operator[](std::int64_t row) const { return data[row * stride]; }
};

/// The columns to group by, with the most significant first. The table does not own its keys.
template <class Key> struct KeyTable {
    std::int64_t rows;
    std::span<const Column<Key>> columns;
};

} // namespace keyreduce::detail::cpu
