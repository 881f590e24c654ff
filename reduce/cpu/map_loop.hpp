#pragma once

// The vector loops that give a result for each input row. Only for files that are compiled once
// per instruction set. Their arguments are copies, so that stores cannot alias them.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/stage.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Calls `visit(row, cursor)` for each of `rows`, in order.
template <class Loader, class Visit>
void each_row(const Mapping& mapping, const Loader& loader, Range rows, Visit visit) {
    if constexpr (Loader::slots > 0) {
        Stage<Loader> stage(loader, mapping, rows.end);
        for (std::int64_t row = rows.begin; row < rows.end; ++row) {
            stage.reach({row, row + 1});
            visit(row, stage.at(row));
        }
    } else {
        std::int64_t group = mapping.inverse != nullptr ? 0 : mapping.group_of_entry(rows.begin);
        for (std::int64_t row = rows.begin; row < rows.end; ++row) {
            group = mapping.inverse != nullptr ? checked(mapping.inverse[row], mapping.groups)
                                               : mapping.group_from(group, row);
            visit(row, loader.at(row, group));
        }
    }
}

/// How many rows ahead to prefetch, so that about four kilobytes are on their way.
inline std::int64_t rows_ahead(std::int64_t columns) {
    return greater<std::int64_t>(2, lesser(1024 / columns, max_rows_ahead));
}

/// A tile of one row. A staged loader also prefetches that of the row `ahead` further on.
template <class Tile, class Loader, class Cursor>
auto load_tile(const Loader& loader, Cursor cursor, std::int64_t head, Tile at,
               std::int64_t ahead) {
    if constexpr (Loader::slots > 0) {
        loader.prefetch(Staged{cursor.first + ahead}, head, Fetch<Tile>{at});
    }
    Block<typename Loader::Value, Tile> loaded;
    load_parts(loader, cursor, head, at, [&](auto i, auto part) { loaded.parts[i] = part; });
    return loaded;
}

template <class Tile, class Loader, class Matrix>
KEYREDUCE_LOOP void map_rows(Mapping mapping, std::int64_t width, Loader loader, Matrix out,
                             Range rows, Part part) {
    using Value = Loader::Value;
    const Range columns = part.columns;
    const std::int64_t tiles = Tile::count(columns.size());
    const std::int64_t ahead = rows_ahead(part.heads.size() * columns.size());
    each_row(mapping, loader, rows, [&](std::int64_t row, auto cursor) {
        if constexpr (Tile::largest && std::is_same_v<Loader, Load<Value, Value, Per::group>>) {
            // The C library copies with string instructions, which do not read the target.
            if (const std::size_t bytes = columns.size() * sizeof(Value); bytes >= 2048) {
                std::memcpy(out[row] + columns.begin, cursor + columns.begin, bytes);
                return;
            }
        }
        for (std::int64_t head = part.heads.begin; head < part.heads.end; ++head) {
            for (std::int64_t index = 0; index < tiles; ++index) {
                Tile at(columns, index);
                store_pack(out, row, head * width, at, load_tile(loader, cursor, head, at, ahead));
            }
        }
    });
}

/// 1 in the lanes of the last tile of `width` columns that no earlier vector holds, else 0.
template <class Value, class Tile> auto new_lanes(std::int64_t width) {
    using Values = Block<Value, Tile>;
    const std::int64_t last = Tile::count(width) - 1;
    Tile at({0, width}, last);
    return Values::from([&](int pack) {
        const std::int64_t first_new =
            (last * Tile::columns) + (pack / Tile::half_packs * Tile::half_columns);
        Value lanes[Tile::lanes];
        for (int lane = 0; lane < Tile::lanes; ++lane) {
            lanes[lane] =
                at.column(pack).start + at.column(pack).offset + lane >= first_new ? 1 : 0;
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
    Values fresh = new_lanes<Value, Tile>(shape.width);
    const std::int64_t ahead = rows_ahead(shape.size());
    each_row(mapping, loader, rows, [&](std::int64_t row, auto cursor) {
        for (std::int64_t head = 0; head < shape.heads; ++head) {
            double total = 0;
            for (std::int64_t index = 0; index < tiles;) {
                Values sums = Values::all(0);
                for (const auto end = lesser(index + max_block_rows, tiles); index < end; ++index) {
                    Tile at({0, shape.width}, index);
                    Values loaded = load_tile(loader, cursor, head, at, ahead);
                    sums = sums + (index == ragged ? unless_zero(fresh, loaded) : loaded);
                }
                unrolled<Tile::packs - 1>(
                    [&](auto pack) { sums.parts[0] = sums.parts[0] + sums.parts[pack + 1]; });
                total += sums.parts[0].total();
            }
            sink.store(row, head, Pack<Value, 1>{static_cast<Value>(total)});
        }
    });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
