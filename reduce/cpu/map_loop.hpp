#pragma once

// The vector loops that give a result for each input row. Only for files that are compiled once
// per instruction set. Their arguments are copies, so that stores cannot alias them.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Calls `visit(row, group)` for each of `rows`, in order.
template <class Visit> void each_row(const Mapping& mapping, Range rows, Visit visit) {
    std::int64_t group = mapping.inverse != nullptr ? 0 : mapping.group_of_entry(rows.begin);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        if (mapping.inverse != nullptr) {
            group = checked(mapping.inverse[row], mapping.groups);
        } else {
            while (group + 1 < mapping.groups && mapping.offsets[group + 1] <= row) {
                ++group;
            }
        }
        visit(row, group);
    }
}

template <class Tile, class Loader, class Cursor>
auto load_tile(const Loader& loader, const Cursor& cursor, const Tile& at) {
    return take_tile(Block<typename Loader::Value, Tile>{}, loader, cursor, at,
                     [](const auto&, const auto& loaded) { return loaded; });
}

template <class Tile, class Loader, class Matrix>
KEYREDUCE_LOOP void map_rows(Mapping mapping, std::int64_t width, Loader loader, Matrix out,
                             Range rows, Part part) {
    using Value = Loader::Value;
    const Range columns = part.columns;
    const std::int64_t tiles = Tile::count(columns.size());
    each_row(mapping, rows, [&](std::int64_t row, std::int64_t group) {
        for (std::int64_t head = part.heads.begin; head < part.heads.end; ++head) {
            const auto cursor = loader.at(row, group, head);
            if constexpr (Tile::largest && std::is_same_v<Loader, Load<Value, Value, Per::group>>) {
                // The C library copies with string instructions, which do not read the target.
                if (const std::size_t bytes = columns.size() * sizeof(Value); bytes >= 2048) {
                    std::memcpy(out[row] + columns.begin, cursor + columns.begin, bytes);
                    continue;
                }
            }
            for (std::int64_t index = 0; index < tiles; ++index) {
                const Tile at(columns, index);
                store_pack(out, row, head * width, at, load_tile(loader, cursor, at));
            }
        }
    });
}

/// 1 in the lanes of the last tile of `width` columns that no earlier vector holds, else 0.
template <class Value, class Tile> auto new_lanes(std::int64_t width) {
    using Values = Block<Value, Tile>;
    const std::int64_t last = Tile::count(width) - 1;
    const Tile at({0, width}, last);
    return Values::from([&](int pack) {
        const std::int64_t first_new =
            (last * Tile::columns) + (pack / Tile::half_packs * Tile::half_columns);
        Value lanes[Tile::lanes];
        for (int lane = 0; lane < Tile::lanes; ++lane) {
            lanes[lane] = at.column(pack) + lane >= first_new ? 1 : 0;
        }
        return Values::Part::load(lanes);
    });
}

/// Calls `sink.store(row, head, sum)` with the sum over the columns of each row and head.
template <class Tile, class Loader, class Sink>
KEYREDUCE_LOOP void sum_rows(Mapping mapping, Shape shape, Loader loader, Sink sink, Range rows) {
    using Value = Loader::Value;
    using Values = Block<Value, Tile>;
    const std::int64_t tiles = Tile::count(shape.width);
    const std::int64_t ragged = shape.width % Tile::columns != 0 ? tiles - 1 : -1;
    const Values fresh = new_lanes<Value, Tile>(shape.width);
    const std::int64_t distance =
        greater<std::int64_t>(2, lesser<std::int64_t>(1024 / shape.size(), 24));
    each_row(mapping, rows, [&](std::int64_t row, std::int64_t group) {
        const std::int64_t ahead = lesser(row + distance, mapping.rows - 1);
        for (std::int64_t head = 0; head < shape.heads; ++head) {
            const auto cursor = loader.at(row, group, head);
            double total = 0;
            for (std::int64_t index = 0; index < tiles;) {
                Values sums = Values::all(0);
                for (const auto end = lesser(index + max_block_rows, tiles); index < end; ++index) {
                    const Tile at({0, shape.width}, index);
                    loader.prefetch(ahead, head, Fetch<Tile>{at});
                    const Values loaded = load_tile(loader, cursor, at);
                    sums = sums + (index == ragged ? unless_zero(fresh, loaded) : loaded);
                }
                for (int pack = 1; pack < Tile::packs; ++pack) {
                    sums.parts[0] = sums.parts[0] + sums.parts[pack];
                }
                total += sums.parts[0].total();
            }
            sink.store(row, head, Pack<Value, 1>{static_cast<Value>(total)});
        }
    });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
