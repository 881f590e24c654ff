#pragma once

// The vector loop of a fold. Include this header only in files that are compiled once per
// instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/exponential.hpp"
#include "reduce/cpu/folds/folds.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/tuning.hpp"
#include "reduce/cpu/validation.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Reads a tile of doubles. This overloads the `load_pack` of reduce/rows.hpp, to use `widened`.
template <class P, class Matrix, int lanes, int packs>
    requires(lanes > 1 && std::is_same_v<typename P::Value, double>)
KEYREDUCE_INLINE P load_pack(const Matrix& matrix, std::int64_t row, std::int64_t offset,
                             const Tile<lanes, packs, true>& at) {
    return matrix.with_row(row, offset, [&]<class Stored>(const Stored* start) {
        return P::from([&](auto i) {
            if constexpr (std::is_same_v<Stored, double>) {
                return P::Part::load(start, at.column(i));
            } else {
                return widened(Pack<float, lanes>::load(start, at.column(i)));
            }
        });
    });
}

/// A tile, as a fold gets it for what it reads and writes once per group. The conversions of all
/// types but float32 then stay out of line, so that they are compiled once and not for every fold.
template <class Tile> struct PerGroup {
    Tile tile;
};

template <class P, class Matrix, class Tile>
KEYREDUCE_LOOP P load_converted(Matrix matrix, std::int64_t row, Tile at) {
    return load_pack<P>(matrix, row, 0, at);
}

template <class P, class Matrix, class Tile>
KEYREDUCE_LOOP void store_converted(Matrix matrix, std::int64_t row, Tile at, P pack) {
    store_pack(matrix, row, 0, at, pack);
}

template <class P, class Matrix, class Tile>
KEYREDUCE_INLINE P load_pack(const Matrix& matrix, std::int64_t row, std::int64_t /*offset*/,
                             const PerGroup<Tile>& at) {
    if constexpr (std::is_floating_point_v<typename P::Value>) {
        if (matrix.type == Type::float32) [[likely]] {
            const Rows<const float> floats{static_cast<const float*>(matrix.data), matrix.stride};
            return load_pack<P>(floats, row, 0, at.tile);
        }
    }
    return load_converted<P>(matrix, row, at.tile);
}

template <class P, class Matrix, class Tile>
KEYREDUCE_INLINE void store_pack(const Matrix& matrix, std::int64_t row, std::int64_t /*offset*/,
                                 const PerGroup<Tile>& at, const P& pack) {
    if constexpr (requires { matrix.type; }) {
        if (matrix.type != Type::float32) [[unlikely]] {
            return store_converted(matrix, row, at.tile, pack);
        }
        pack.store(static_cast<float*>(matrix.data) + (row * matrix.stride), at.tile);
    } else {
        pack.store(matrix[row], at.tile);
    }
}

/// A sliding window of the rows that entries stand for. It checks each row once, so that the vector
/// loop reads plain numbers whatever the type of the order.
class RowWindow {
public:
    explicit RowWindow(const GroupedRows& rows) : order_(rows.order), rows_(rows.mapping.rows) {}

    /// Returns the rows of the entries from `first` on. `reach` of them are valid. Past the last
    /// entry, the last row repeats.
    const std::int64_t* from(std::int64_t first) {
        if (first < first_ || first + reach > first_ + capacity) [[unlikely]] {
            refill(first);
        }
        return window_ + (first - first_);
    }

private:
    static constexpr std::int64_t reach = tuning::fold_block_rows + tuning::fold_rows_ahead;
    static constexpr std::int64_t capacity = 16 * tuning::fold_block_rows;

    KEYREDUCE_LOOP void refill(std::int64_t first) {
        first_ = first;
        const std::int64_t count = lesser(capacity, rows_ - first);
        const std::int64_t bound = rows_;
        order_.with_pointer([&](const auto* order) {
            for (std::int64_t i = 0; i < count; ++i) {
                window_[i] = order == nullptr ? first + i : checked(order[first + i], bound);
            }
        });
        for (std::int64_t i = count; i < lesser(capacity, count + reach); ++i) {
            window_[i] = window_[count - 1];
        }
    }

    IdArray order_;
    std::int64_t rows_;
    std::int64_t first_ = -capacity;
    std::int64_t window_[capacity];
};

/// The matrices whose rows a task prefetches. It counts in bytes, so that the vector loop does not
/// branch on their types.
struct FoldStreams {
    struct Stream {
        std::uintptr_t start;
        std::uintptr_t stride;
        std::uintptr_t bytes;
    };

    Stream streams[3]{};
    int count = 0;

    /// Takes these columns of the fold's inputs, and with `last` of its output too.
    template <class Fold> KEYREDUCE_LOOP void watch(const Fold& fold, bool last, Range columns) {
        fold.prefetch(last, 0, [&]<class T>(const T* row) {
            streams[count++] = {reinterpret_cast<std::uintptr_t>(row + columns.begin), 0,
                                columns.size() * sizeof(T)};
        });
        Stream* next = streams;
        fold.prefetch(last, 1, [&](const auto* row) {
            next->stride = reinterpret_cast<std::uintptr_t>(row) + (columns.begin * sizeof(*row)) -
                           next->start;
            ++next;
        });
    }
};

/// This is static so that the compiler knows that a call leaves the vector registers alone.
KEYREDUCE_LOOP static void prefetch_row(const FoldStreams& watched, std::int64_t row) {
    for (int i = 0; i < watched.count; ++i) {
        const auto [start, stride, bytes] = watched.streams[i];
        const std::uintptr_t first = start + (row * stride);
        for (std::uintptr_t line = first / 64 * 64; line < first + bytes; line += 64) {
            prefetch_line(reinterpret_cast<const void*>(line)); // NOLINT(*-no-int-to-ptr)
        }
    }
}

/// Prefetches the rows that follow a block, one after every `period` steps of the innermost loop.
///
/// That spreads them evenly over all tiles and passes. In bursts, memory would be idle while the
/// passes compute. It takes all the task's columns of a row together, since memory delivers
/// neighbouring lines faster than scattered ones.
struct FoldPrefetcher {
    const FoldStreams& streams;
    const std::int64_t* rows;
    std::int64_t period;
    std::int64_t wait = period;

    void step() {
        if (--wait == 0) [[unlikely]] {
            wait = period;
            prefetch_row(streams, *rows++);
        }
    }
};

/// Runs the tasks of one fold, with one size of tile.
///
/// For a group of one block, a tile's state stays in registers through all passes. A longer group
/// is taken one pass and one block at a time, and its states wait in memory between the blocks.
template <class Fold, class Tile> struct FoldLoop {
    using Values = RegisterTile<typename Fold::Value, Tile>;
    using State = Fold::template State<Values>;

    KEYREDUCE_LOOP static void run(const GroupedRows& rows, const Fold& shared,
                                   const FoldTask& task) {
        // With a copy, the compiler knows that stores to the output cannot change the fold.
        const Fold fold = shared;
        const Range columns{0, rows.width};
        const bool piece = task.states != nullptr;
        State own[tuning::max_fold_tiles];
        State* const states = piece ? static_cast<State*>(task.states) : own;
        RowWindow window(rows);
        const bool prefetches =
            tuning::fold_prefetches(rows.mapping.rows, rows.width, rows.order.data == nullptr);
        // streams[0] is prefetched in the earlier passes, and streams[1] in the last.
        FoldStreams streams[2];
        for (int last = 0; prefetches && last < 2; ++last) {
            streams[last].watch(shared, last == 1,
                                {task.tiles.begin * Tile::columns,
                                 lesser(task.tiles.end * Tile::columns, rows.width)});
        }
        for (std::int64_t group = task.groups.begin; group < task.groups.end; ++group) {
            const Range all{rows.mapping.offsets[group], rows.mapping.offsets[group + 1]};
            const Range entries = piece ? task.entries : all;
            if (entries.size() == 0) [[unlikely]] {
                for (std::int64_t tile = task.tiles.begin; tile < task.tiles.end; ++tile) {
                    fold.template fill<Values>(group, PerGroup<Tile>{{columns, tile}});
                }
                continue;
            }
            const std::int64_t first_row = *window.from(all.begin);
            const std::int64_t together =
                entries.size() <= tuning::fold_block_rows ? task.passes.size() : 1;
            for (std::int64_t pass = task.passes.begin; pass < task.passes.end; pass += together) {
                std::int64_t visited = 0;
                for (std::int64_t later = pass; later < pass + together; ++later) {
                    visited += visits(fold, later, all.size()) ? 1 : 0;
                }
                const std::int64_t start = visited > 0 ? entries.begin : entries.end - 1;
                for (std::int64_t begin = start; begin < entries.end;
                     begin += tuning::fold_block_rows) {
                    const std::int64_t count = lesser(tuning::fold_block_rows, entries.end - begin);
                    const Block block{.rows = window.from(begin),
                                      .count = count,
                                      .passes = {pass, pass + together},
                                      .group = group,
                                      .group_rows = all.size(),
                                      .finishes = !piece && begin + count == entries.end};
                    const bool begins = pass == 0 && begin == start;
                    const bool ends = block.finishes && block.passes.end == Fold::passes;
                    FoldPrefetcher ahead{streams[block.passes.end == Fold::passes ? 1 : 0],
                                         block.rows + tuning::fold_rows_ahead,
                                         prefetches ? visited * task.tiles.size() : INT64_MAX};
                    for (std::int64_t tile = 0; tile < task.tiles.size(); ++tile) {
                        Tile at(columns, task.tiles.begin + tile);
                        State state =
                            begins ? fold.template begin<Values>(first_row, PerGroup<Tile>{at})
                                   : states[tile];
                        take(fold, ahead, state, block, at);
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
                    fold.template finish<pass>(
                        state, task.group, rows.mapping.count(task.group),
                        PerGroup<Tile>{{{0, rows.width}, task.tiles.begin + tile}});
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

    static bool visits(const Fold& fold, std::int64_t pass, std::int64_t group_rows) {
        return fold.visits(static_cast<int>(pass)) &&
               !fold.may_skip(static_cast<int>(pass), group_rows);
    }

    /// Takes in one tile of a block. This is the innermost loop.
    static void take(const Fold& fold, FoldPrefetcher& ahead, State& state, const Block& block,
                     const Tile& at) {
        unrolled<Fold::passes>([&](auto pass) {
            if (pass < block.passes.begin || pass >= block.passes.end) {
                return;
            }
            if (visits(fold, pass, block.group_rows)) {
                for (std::int64_t i = 0; i < block.count; ++i) {
                    ahead.step();
                    fold.template add<pass>(state, block.rows[i], at);
                }
            }
            if (block.finishes) {
                fold.template finish<pass>(state, block.group, block.group_rows,
                                           PerGroup<Tile>{at});
            }
        });
    }
};

/// Calls `body.operator()<Tile>()` with the tile in which folds take rows of `width` columns. There
/// are three at most, to keep the build short: two full vectors, two half vectors, and one column.
/// Each is repeated along the row.
template <class Value, class Body>
void with_fold_tile([[maybe_unused]] std::int64_t width, const Body& body) {
    [[maybe_unused]] constexpr int lanes = register_bytes / sizeof(Value);
    if constexpr (!few_loops) {
        if (borrows_from_avx2 || width > lanes) {
            return body.template operator()<Tile<lanes, 2, true>>();
        }
    }
    if constexpr (!borrows_from_avx2) {
        if constexpr (lanes >= 4 && !few_loops) {
            if (width >= lanes / 2) {
                return body.template operator()<Tile<lanes / 2, 2, true>>();
            }
        }
        body.template operator()<Tile<1, 1, true>>();
    }
}

/// The CPU's engine for folds.
struct FoldEngine {
    int threads;

    template <class Fold> void fold(const GroupedRows& rows, const Fold& fold) const {
        with_fold_tile<typename Fold::Value>(rows.width,
                                             [&]<class Tile>() { fold_with<Tile>(rows, fold); });
    }

    template <class Tile, class Fold>
    void fold_with(const GroupedRows& rows, const Fold& fold) const {
        using Loop = FoldLoop<Fold, Tile>;
        if (rows.mapping.groups == 0 || rows.width == 0) {
            return;
        }
        schedule_fold(
            rows, {Tile::count(rows.width), Fold::passes, sizeof(typename Loop::State)}, threads,
            [&](const FoldTask& task) { Loop::run(rows, fold, task); },
            [&](const FoldMerge& task) { Loop::merge(rows, fold, task); });
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
