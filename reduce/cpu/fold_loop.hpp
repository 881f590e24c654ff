#pragma once

// The vector loop of a fold. Include this header only in files that are compiled once per
// instruction set.

#include <cstdint>

#include "reduce/cpu/exponential.hpp"
#include "reduce/cpu/folds.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The greatest number of rows that the loop takes, a tile at a time, before it goes on to the next
/// rows. It is also the greatest distance at which the loop prefetches.
inline constexpr std::int64_t fold_block_rows = 64;

/// Reads a tile of a fold. This overloads the `load_pack` of reduce/rows.hpp, to use `widened`.
template <class P, class Matrix, int lanes>
KEYREDUCE_INLINE P load_pack(const Matrix& matrix, std::int64_t row, std::int64_t offset,
                             const Tile<lanes, 2, true>& at) {
    return matrix.with_row(row, offset, [&]<class Stored>(const Stored* start) {
        return P::from([&](auto i) {
            if constexpr (std::is_integral_v<Stored> || std::is_same_v<Stored, double>) {
                return P::Part::load(start, at.column(i));
            } else {
                return widened(Pack<float, lanes>::load(start, at.column(i)));
            }
        });
    });
}

/// A sliding window of the rows that entries stand for. It checks each row once, so that the vector
/// loop reads plain numbers whatever the type of the order.
class RowWindow {
public:
    explicit RowWindow(const GroupedRows& rows) : order_(rows.order), rows_(rows.mapping.rows) {}

    /// Returns the rows of the entries from `first` on. Two blocks of them are valid. Past the last
    /// entry, the last row repeats.
    const std::int64_t* from(std::int64_t first) {
        if (first < first_ || first + (2 * fold_block_rows) > first_ + capacity) [[unlikely]] {
            refill(first);
        }
        return window_ + (first - first_);
    }

private:
    static constexpr std::int64_t capacity = 16 * fold_block_rows;

    KEYREDUCE_LOOP void refill(std::int64_t first) {
        first_ = first;
        const std::int64_t count = lesser(capacity, rows_ - first);
        const std::int64_t bound = rows_;
        order_.with_pointer([&](const auto* order) {
            for (std::int64_t i = 0; i < count; ++i) {
                window_[i] = order == nullptr ? first + i : checked(order[first + i], bound);
            }
        });
        for (std::int64_t i = count; i < lesser(capacity, count + (2 * fold_block_rows)); ++i) {
            window_[i] = window_[count - 1];
        }
    }

    IdArray order_;
    std::int64_t rows_;
    std::int64_t first_ = -capacity;
    std::int64_t window_[capacity];
};

/// Runs the tasks of one fold, with one size of tile.
///
/// For a group of one block, a tile's state stays in registers through all passes. A longer group
/// is taken one pass and one block at a time, and its states wait in memory between the blocks.
template <class Fold, class Tile> struct FoldLoop {
    using Values = RegisterTile<typename Fold::Value, Tile>;
    using State = Fold::template State<Values>;

    /// `fold` is a copy, so that the compiler knows that stores to the output cannot change it.
    KEYREDUCE_LOOP static void run(const GroupedRows& rows, Fold fold, const FoldTask& task) {
        const Range columns{0, rows.width};
        const Range own_columns{task.tiles.begin * Tile::columns,
                                lesser(task.tiles.end * Tile::columns, rows.width)};
        const bool piece = task.states != nullptr;
        State own[max_fold_tiles];
        State* const states = piece ? static_cast<State*>(task.states) : own;
        RowWindow window(rows);
        for (std::int64_t group = task.groups.begin; group < task.groups.end; ++group) {
            const std::int64_t* const offsets = rows.mapping.offsets + group;
            const Range entries = piece ? task.entries : Range{offsets[0], offsets[1]};
            if (entries.size() == 0) [[unlikely]] {
                for (std::int64_t tile = task.tiles.begin; tile < task.tiles.end; ++tile) {
                    fold.template fill<Values>(group, Tile(columns, tile));
                }
                continue;
            }
            const std::int64_t first_row = *window.from(offsets[0]);
            const std::int64_t together =
                entries.size() <= fold_block_rows ? task.passes.size() : 1;
            for (std::int64_t pass = task.passes.begin; pass < task.passes.end; pass += together) {
                const bool visits = together > 1 || fold.visits(static_cast<int>(pass));
                for (std::int64_t begin = visits ? entries.begin : entries.end - 1;
                     begin < entries.end; begin += fold_block_rows) {
                    const std::int64_t count = lesser(fold_block_rows, entries.end - begin);
                    const Block block{.rows = window.from(begin),
                                      .count = count,
                                      .passes = {pass, pass + together},
                                      .group = group,
                                      .group_rows = entries.size(),
                                      .finishes = !piece && begin + count == entries.end};
                    const bool begins = pass == 0 && begin == entries.begin;
                    const bool ends = block.finishes && block.passes.end == Fold::passes;
                    for (std::int64_t tile = 0; tile < task.tiles.size(); ++tile) {
                        prefetch(fold, block, tile, task.tiles.size(), own_columns);
                        Tile at(columns, task.tiles.begin + tile);
                        State state =
                            begins ? fold.template begin<Values>(first_row, at) : states[tile];
                        take(fold, state, block, at);
                        if (!ends) {
                            states[tile] = state;
                        }
                    }
                }
            }
        }
    }

    KEYREDUCE_LOOP static void merge(const GroupedRows& rows, const Fold& fold,
                                     const FoldMerge& task) {
        for (std::int64_t tile = 0; tile < task.tiles.size(); ++tile) {
            State* const states = static_cast<State*>(task.states) + tile;
            State state = states[0];
            unrolled<Fold::passes>([&](auto pass) {
                if (pass == task.pass) {
                    for (std::int64_t piece = 1; piece < task.pieces; ++piece) {
                        fold.template merge<pass>(state, states[piece * task.stride]);
                    }
                    fold.template finish<pass>(state, task.group, rows.mapping.count(task.group),
                                               Tile({0, rows.width}, task.tiles.begin + tile));
                }
            });
            for (std::int64_t piece = 0; piece < task.pieces; ++piece) {
                states[piece * task.stride] = state;
            }
        }
    }

private:
    /// Some consecutive rows of a group, and the passes to make over them.
    struct Block {
        const std::int64_t* rows;
        std::int64_t count;
        Range passes;
        std::int64_t group;
        std::int64_t group_rows;
        /// Whether these are the last rows of the whole group.
        bool finishes;
    };

    /// Prefetches share `tile` of the rows that follow the block. It takes all the task's columns
    /// of a row together, since memory delivers neighbouring lines faster than scattered ones.
    static void prefetch(const Fold& fold, const Block& block, std::int64_t tile,
                         std::int64_t tiles, Range columns) {
        constexpr std::int64_t least_distance = 16;
        const std::int64_t* const ahead = block.rows + greater(block.count, least_distance);
        for (std::int64_t i = tile; i < block.count; i += tiles) {
            fold.prefetch(block.passes.end == Fold::passes, ahead[i], [&]<class T>(const T* row) {
                for (std::int64_t at = columns.begin; at < columns.end; at += 64 / sizeof(T)) {
                    prefetch_line(row + at);
                }
                // A row that starts within a cache line reaches into one more.
                prefetch_line(row + columns.end - 1);
            });
        }
    }

    /// Takes in one tile of a block. This is the innermost loop.
    static void take(const Fold& fold, State& state, const Block& block, const Tile& at) {
        unrolled<Fold::passes>([&](auto pass) {
            if (pass < block.passes.begin || pass >= block.passes.end) {
                return;
            }
            for (std::int64_t i = 0; i < (fold.visits(pass) ? block.count : 0); ++i) {
                fold.template add<pass>(state, block.rows[i], at);
            }
            if (block.finishes) {
                fold.template finish<pass>(state, block.group, block.group_rows, at);
            }
        });
    }
};

/// The CPU's engine for folds.
struct FoldEngine {
    int threads;

    /// Folds are compiled for three tiles only, to keep the build short: two full vectors, two half
    /// vectors, and one column. Each is repeated along the row.
    template <class Fold> void fold(const GroupedRows& rows, const Fold& fold) const {
        constexpr int lanes = register_bytes / sizeof(typename Fold::Value);
        if (rows.mapping.groups == 0 || rows.width == 0) {
            return;
        }
        if (rows.width > lanes) {
            return fold_with<Tile<lanes, 2, true>>(rows, fold);
        }
        if constexpr (lanes >= 4) {
            if (rows.width >= lanes / 2) {
                return fold_with<Tile<lanes / 2, 2, true>>(rows, fold);
            }
        }
        fold_with<Tile<1, 1, true>>(rows, fold);
    }

private:
    template <class Tile, class Fold>
    void fold_with(const GroupedRows& rows, const Fold& fold) const {
        using Loop = FoldLoop<Fold, Tile>;
        schedule_fold(
            rows, {Tile::count(rows.width), Fold::passes, sizeof(typename Loop::State)}, threads,
            [&](const FoldTask& task) { Loop::run(rows, fold, task); },
            [&](const FoldMerge& task) { Loop::merge(rows, fold, task); });
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
