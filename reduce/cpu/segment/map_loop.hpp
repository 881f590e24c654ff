#pragma once

// The vector loops that give a result for each input row. They take their arguments by value, so
// that stores to the output cannot alias them. Include this header only in files that are compiled
// once per instruction set.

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

/// Loads one tile of one row. A staged loader also prefetches the same tile, `ahead` rows further
/// on.
template <class Tile, class Loader, class Cursor>
auto load_tile(const Loader& loader, Cursor cursor, std::int64_t head, Tile at,
               std::int64_t ahead) {
    if constexpr (Loader::slots > 0) {
        loader.prefetch(cursor.ahead(ahead), head, Fetch<Tile>{at});
    }
    RegisterTile<typename Loader::Value, Tile> loaded;
    load_parts(loader, cursor, head, at, [&](auto i, auto part) { loaded.parts[i] = part; });
    return loaded;
}

/// Stores what the loader gives for each of `rows` in the same row of `out`, within `part`.
template <class Tile, class Loader, class Matrix>
KEYREDUCE_LOOP void map_rows(Mapping mapping, std::int64_t width, Loader loader, Matrix out,
                             Range rows, Part part) {
    using Value = Loader::Value;
    const Range columns = part.columns;
    const std::int64_t tiles = Tile::count(columns.size());
    const std::int64_t ahead = tuning::rows_ahead(part.heads.size() * columns.size());
    each_row(mapping, loader, rows, [&](std::int64_t row, auto cursor) {
        if constexpr (Tile::largest && std::is_same_v<Loader, Load<Value, Value, Per::group>>) {
            // A wide broadcast is a plain copy.
            if (const std::size_t bytes = columns.size() * sizeof(Value);
                bytes >= tuning::min_memcpy_bytes) {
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

/// Sums the vectors of one tile for each of `count` rows, and adds that vector to the row's element
/// of `sums`. With `starts`, it overwrites the element instead.
template <class Tile, class Loader, class Part>
KEYREDUCE_LOOP void add_tiles(const Loader& shared, Staged cursor, std::int64_t count,
                              std::int64_t ahead, std::int64_t head, Tile at, bool starts,
                              Part* __restrict sums) {
    Loader loader = shared;
    with_column_sum<typename Loader::Value>(at, [&](auto empty) {
        for (std::int64_t i = 0; i < count; ++i) {
            loader.prefetch(cursor.ahead(i + ahead), head, Fetch<Tile>{at});
            auto sum = empty;
            load_parts(loader, cursor.ahead(i), head, at,
                       [&](auto pack, auto part) { sum.add(at, pack, part); });
            sums[i] = starts ? sum.lanes() : sums[i] + sum.lanes();
        }
    });
}

/// Sums each head of each of `rows` over its columns, and passes the sums to
/// `sink.store(block, head, sums)` for one block of rows at a time. The loader must be staged.
template <class Tile, class Loader, class Sink>
KEYREDUCE_LOOP void sum_rows(Mapping mapping, Shape shape, Loader loader, Sink sink, Range rows) {
    using Value = Loader::Value;
    using Part = Pack<Value, Tile::lanes>;
    // One accumulator takes at most this many tiles, which bounds its rounding error.
    constexpr std::int64_t run = max_block_rows / 2;
    const std::int64_t tiles = Tile::count(shape.width);
    const bool streaming = shape.heads * tiles > 1;
    const std::int64_t block_rows = streaming ? tuning::streams : max_block_rows;
    const std::int64_t ahead = streaming ? tuning::streams : tuning::max_rows_ahead;
    Stage<Loader> stage(loader, mapping, rows.end);
    for (std::int64_t begin = rows.begin; begin < rows.end; begin += block_rows) {
        const Range block{begin, lesser(begin + block_rows, rows.end)};
        stage.reach(block);
        for (std::int64_t head = 0; head < shape.heads; ++head) {
            // Sums across lanes are slow and would hold up the loads, so they wait until the whole
            // block is loaded.
            Part lanes[max_block_rows];
            Pack<Value, 1> sums[max_block_rows];
            double totals[tuning::streams] = {};
            for (std::int64_t first = 0; first < tiles; first += run) {
                for (std::int64_t index = first; index < lesser(first + run, tiles); ++index) {
                    add_tiles(loader, stage.at(begin), block.size(), ahead, head,
                              Tile({0, shape.width}, index), index == first, lanes);
                }
                std::int64_t i = 0;
                for (; i + Tile::lanes <= block.size(); i += Tile::lanes) {
                    Part::reduce_add_each(lanes + i).store(&sums[i].vector);
                }
                for (; i < block.size(); ++i) {
                    sums[i] = {lanes[i].reduce_add()};
                }
                for (i = 0; tiles > run && i < block.size(); ++i) {
                    sums[i] = {static_cast<Value>(totals[i] += sums[i].reduce_add())};
                }
            }
            sink.store(block, head, sums);
        }
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
