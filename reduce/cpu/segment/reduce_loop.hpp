#pragma once

// The vector loop of a segment reduction. Include this header only in files that are compiled once
// per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/stage.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Calls `visit(head, tile)` for the tiles that cover `part`.
template <class Tile, class Visit> void each_tile(Part part, Visit visit) {
    const std::int64_t tiles = Tile::count(part.columns.size());
    for (std::int64_t head = part.heads.begin; head < part.heads.end; ++head) {
        for (std::int64_t index = 0; index < tiles; ++index) {
            visit(head, Tile(part.columns, index));
        }
    }
}

// The next two functions do not depend on the loader, so all loaders share their compiled code.

/// Fills the task's part of the output row of a group that has no rows.
template <class Value, class Tile, class Output>
KEYREDUCE_LOOP void fill_empty(Output output, const ReduceTask& task, std::int64_t width,
                               std::int64_t group) {
    each_tile<Tile>(task.part, [&](std::int64_t head, const Tile& at) {
        store_pack(output.matrix, group, head * width, at,
                   RegisterTile<Value, Tile>::all(output.empty));
    });
}

/// Stores the carries of a whole group in the output. If the task is a piece of a long group, the
/// carries go to scratch memory instead, from where `merge_pieces` combines them.
template <class Carry, class Tile, class Output>
KEYREDUCE_LOOP void store_carries(Output output, const ReduceTask& task, std::int64_t width,
                                  std::int64_t group, std::int64_t count,
                                  const RegisterTile<Carry, Tile>* carry) {
    each_tile<Tile>(task.part, [&](std::int64_t head, const Tile& at) {
        if (task.carries != nullptr) {
            carry->store(static_cast<Carry*>(task.carries) + (head * width), at);
        } else {
            output.store(group, head * width, at, *carry, count);
        }
        ++carry;
    });
}

/// Runs one task of a segment reduction.
///
/// The loop takes each group one block of rows at a time. For each tile of columns, it combines the
/// block in registers and then merges the result into the carries. A group that fits in one block
/// goes straight to the output.
///
/// The loop branches once per group. A flat loop over the entries, without that branch, is no
/// faster on a graph as sparse as Pubmed, and is slower on denser graphs.
template <class Tile, class Combiner, class Loader, class Output> class ReduceLoop {
public:
    ReduceLoop(const Mapping& mapping, Shape shape, const Loader& loader, const Output& output,
               const ReduceTask& task)
        : mapping_(mapping), width_(shape.width), loader_(loader), output_(output), task_(task),
          streaming_(shape.heads * Tile::count(shape.width) > 1),
          block_rows_(streaming_ ? streamed_rows(shape) : max_block_rows),
          // Consecutive narrow rows share cache lines, and need no prefetching.
          prefetches_(task.prefetch &&
                      (Tile::columns * sizeof(Value) >= 32 || mapping.order != nullptr)) {}

    void run(Stage<Loader>& stage) const {
        constexpr auto most_tiles = Tile::largest ? tuning::max_task_columns / Tile::columns : 0;
        Carries carries[tuning::max_task_heads + most_tiles];
        const Range groups = task_.groups;
        const bool piece = task_.carries != nullptr;

        const std::int64_t block_rows = block_rows_;
        // The branch at the end of a group is often mispredicted, so the path to the next group has
        // as few tests as possible. A group of at most `most_direct` rows bypasses the carries.
        const std::int64_t most_direct = piece ? 0 : block_rows;
        const std::int64_t* ends = piece ? &task_.entries.end : mapping_.offsets + groups.begin + 1;
        std::int64_t begin = task_.entries.begin;
        for (std::int64_t group = groups.begin; group < groups.end; ++group) {
            const Range entries{begin, *ends++};
            if (entries.size() == 0) [[unlikely]] {
                if (!output_.keeps_empty()) {
                    fill_empty<Value, Tile>(output_, task_, width_, group);
                }
                continue;
            }
            const bool direct = entries.size() <= most_direct;
            do {
                const Range rows{begin, lesser(begin + block_rows, entries.end)};
                begin = rows.end;
                if constexpr (Loader::slots > 0) {
                    stage.reach(rows);
                }
                Carries* carry = carries;
                const auto take_tile = [&](std::int64_t head, const Tile& at) {
                    Values block = combine_rows(stage, group, rows, head, at);
                    if (direct) [[likely]] {
                        output_.store(group, head * width_, at, block, entries.size());
                    } else if (rows.begin == entries.begin) {
                        *carry++ = block.template as<Carry>();
                    } else {
                        *carry = Combiner::combine(*carry, block.template as<Carry>());
                        ++carry;
                    }
                };
                each_tile<Tile>(task_.part, take_tile);
            } while (!direct && begin < entries.end);
            if (!direct) [[unlikely]] {
                store_carries(output_, task_, width_, group, entries.size(), carries);
            }
        }
    }

private:
    using Value = Loader::Value;
    using Carry = Combiner::template Carry<Value>;
    using Values = RegisterTile<Value, Tile>;
    using Carries = RegisterTile<Carry, Tile>;

    /// Returns the rows per block when a row takes several tiles. Each row of the block is then a
    /// memory stream of its own, and a core can follow only a few streams. Short gathered rows stay
    /// in the cache instead, so a longer block of them saves merges into the carries.
    static std::int64_t streamed_rows(Shape shape) {
        return Loader::slots > 0 && shape.size() <= tuning::short_row_columns ? 8 * tuning::streams
                                                                              : tuning::streams;
    }

    /// Combines one tile of a block of rows in registers. This is the innermost loop.
    Values combine_rows(const Stage<Loader>& stage, std::int64_t group, Range entries,
                        std::int64_t head, Tile at) const {
        // When rows are streamed, the prefetch is for the same tile of the next block.
        const std::int64_t distance = streaming_ ? tuning::streams : tuning::max_rows_ahead;
        const auto cursor_of = [&](std::int64_t row) {
            if constexpr (Loader::slots > 0) {
                return stage.at(row);
            } else {
                return loader_.at(row, group);
            }
        };
        const auto cursor_at = [&](std::int64_t entry) {
            const bool direct = Loader::slots > 0 || mapping_.order == nullptr;
            return cursor_of(direct ? entry : checked(mapping_.order[entry], mapping_.rows));
        };
        const auto add = [&](Values& total, auto cursor) {
            load_parts(loader_, cursor, head, at, [&](auto i, auto part) {
                total.parts[i] = Combiner::combine(total.parts[i], part);
            });
        };
        const auto take = [&](Values& total, std::int64_t entry) {
            if constexpr (Loader::slots > 0) {
                // A staged loader decides for itself which of its rows are worth prefetching.
                loader_.prefetch(stage.at(entry).ahead(distance), head, Fetch<Tile>{at});
            } else if (prefetches_) {
                const std::int64_t ahead = lesser(entry + distance, mapping_.rows - 1);
                loader_.prefetch(cursor_at(ahead), head, Fetch<Tile>{at});
            }
            add(total, cursor_at(entry));
        };

        Values block = Values::all(Combiner::template identity<Value>());
        std::int64_t entry = entries.begin;
        if constexpr (Tile::columns == 1 && !Loader::branches) {
            // Four accumulators take turns, since a single one would wait for each addition to
            // finish.
            const auto four_at_a_time = [&](auto take_one) {
                Values others[3] = {block, block, block};
                for (; entry + 4 <= entries.end; entry += 4) {
                    take_one(block, entry);
                    unrolled<3>([&](auto i) { take_one(others[i], entry + 1 + i); });
                }
                block = Combiner::combine(Combiner::combine(block, others[0]),
                                          Combiner::combine(others[1], others[2]));
            };
            if (entries.size() >= 8 && mapping_.order == nullptr) {
                four_at_a_time(
                    [&](Values& total, std::int64_t row) { add(total, cursor_of(row)); });
            } else if constexpr (Loader::slots == 0) {
                if (entries.size() >= 8) {
                    four_at_a_time(take);
                }
            }
        }
        for (; entry < entries.end; ++entry) {
            take(block, entry);
        }
        return block;
    }

    // The loop keeps its own copies, so that the compiler knows that stores to the output cannot
    // change them.
    Mapping mapping_;
    std::int64_t width_;
    std::conditional_t<Loader::branches, const Loader&, Loader> loader_;
    const Output& output_;
    const ReduceTask& task_;
    bool streaming_;
    std::int64_t block_rows_;
    bool prefetches_;
};

/// Combines the pieces of a long group in order, and stores the result.
template <class Combiner, class Carry, class Output>
KEYREDUCE_LOOP void merge_pieces(const MergeTask& task, Shape shape, std::int64_t count,
                                 const Output& output) {
    using Lane = Pack<Carry, 1>;
    const auto [heads, columns] = task.part;
    for (std::int64_t head = heads.begin; head < heads.end; ++head) {
        Carry* const total = static_cast<Carry*>(task.carries) + (head * shape.width);
        for (std::int64_t piece = 1; piece < task.pieces; ++piece) {
            const Carry* const next = total + (piece * shape.size());
            for (std::int64_t i = columns.begin; i < columns.end; ++i) {
                Combiner::combine(Lane::load(total, i), Lane::load(next, i)).store(total, i);
            }
        }
        for (std::int64_t i = columns.begin; i < columns.end; ++i) {
            output.store(task.group, head * shape.width, i, Lane::load(total, i), count);
        }
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
