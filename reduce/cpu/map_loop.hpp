#pragma once

// The vector loop that writes one output row per input row. Only for files that are compiled once
// per instruction set.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class Tile, class Loader, class Stored>
KEYREDUCE_INLINE void map_row(const Loader& loader, Rows<Stored> out, std::int64_t row,
                              std::int64_t group, Range columns) {
    using Values = Pack<typename Loader::Value, Tile::lanes>;
    const auto cursor = loader.at(row, group);
    if constexpr (Tile::largest && std::is_same_v<Loader, Load<Stored, Stored, Per::group>>) {
        // For long copies the C library uses string instructions, which do not read the target.
        if (const std::size_t bytes = columns.size() * sizeof(Stored); bytes >= 2048) {
            std::memcpy(out[row] + columns.begin, cursor + columns.begin, bytes);
            return;
        }
    }
    const std::int64_t tiles = Tile::count(columns.size());
    for (std::int64_t index = 0; index < tiles; ++index) {
        const Tile at(columns.begin + (index * Tile::columns), columns.end);
        for (const std::int64_t column : at.column) {
            loader.template load<Values>(cursor, column).store(out[row] + column);
        }
    }
}

/// Writes the rows in order. The arguments are copies, so that stores cannot alias them.
template <class Tile, class Loader, class Stored>
void map_rows(Mapping mapping, Loader loader, Rows<Stored> out, Range rows, Range columns) {
    if (mapping.inverse != nullptr) {
        for (std::int64_t row = rows.begin; row < rows.end; ++row) {
            map_row<Tile>(loader, out, row, checked(mapping.inverse[row], mapping.groups), columns);
        }
        return;
    }
    std::int64_t row = rows.begin;
    for (std::int64_t group = mapping.group_of_entry(row); row < rows.end; ++group) {
        const std::int64_t end = lesser(mapping.offsets[group + 1], rows.end);
        for (; row < end; ++row) {
            map_row<Tile>(loader, out, row, group, columns);
        }
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
