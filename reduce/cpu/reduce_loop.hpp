#pragma once

// The vector loop of a segment reduction. Only for files that are compiled once per instruction
// set.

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

// All loaders share the next two.

template <class Value, class Tile, class Output>
KEYREDUCE_LOOP void fill_empty(Output output, const ReduceTask& task, std::int64_t width,
                               std::int64_t group) {
    each_tile<Tile>(task.part, [&](std::int64_t head, const Tile& at) {
        store_pack(output.matrix, group, head * width, at,
                   RegisterTile<Value, Tile>::all(output.empty));
    });
}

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

/// Runs one task.
///
/// A group is taken a block of rows at a time. For each tile of columns, the block is combined in
/// registers and then folded into the carries; a group of one block goes straight to the output.
/// With `single`, a row is one tile, which spares each group most of the bookkeeping.
template <class Tile, bool single, class Combiner, class Loader, class Output> class ReduceLoop {
public:
    ReduceLoop(const Mapping& mapping, Shape shape, const Loader& loader, const Output& output,
               const ReduceTask& task)
        : mapping_(mapping), width_(shape.width), loader_(loader), output_(output), task_(task),
          streaming_(!single && shape.heads * Tile::count(shape.width) > 1),
          block_rows_(streaming_ ? streamed_rows(shape) : max_block_rows),
          // Narrow rows in order share their cache lines, and need no help.
          prefetches_(task.prefetch &&
                      (Tile::columns * sizeof(Value) >= 32 || mapping.order != nullptr)) {}

    void run(Stage<Loader>& stage) const {
        constexpr auto most_tiles = Tile::largest ? max_task_columns / Tile::columns : 0;
        Carries carries[single ? 1 : max_task_heads + most_tiles];
        const Range groups = task_.groups;
        const bool piece = task_.carries != nullptr;
        const Tile only = Tile::only(width_);

        const std::int64_t block_rows = single ? max_block_rows : block_rows_;
        // The end of a group is often mispredicted, so the way on to the next takes few tests.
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
                if constexpr (single) {
                    take_tile(0, only);
                } else {
                    each_tile<Tile>(task_.part, take_tile);
                }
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

    /// Where a row takes several tiles, each row of a block is a stream of its own. Short gathered
    /// rows are not, and more of them spare trips through the carries.
    static std::int64_t streamed_rows(Shape shape) {
        return Loader::slots > 0 && shape.size() <= short_row_columns ? 8 * streams : streams;
    }

    Values combine_rows(const Stage<Loader>& stage, std::int64_t group, Range entries,
                        std::int64_t head, Tile at) const {
        // Streams fetch the same tile of the next block.
        const std::int64_t distance = streaming_ ? streams : max_rows_ahead;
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
            if constexpr (requires { loader_.add_to(total, cursor, head, at); }) {
                loader_.add_to(total, cursor, head, at);
            } else {
                load_parts(loader_, cursor, head, at, [&](auto i, auto part) {
                    total.parts[i] = Combiner::combine(total.parts[i], part);
                });
            }
        };
        const auto take = [&](Values& total, std::int64_t entry) {
            if constexpr (Loader::slots > 0) {
                // A staged loader knows which of its rows are worth it.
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
            // A single accumulator would wait for each addition to finish.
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

    // The loop's own copies, so that the compiler knows that stores leave them alone.
    Mapping mapping_;
    std::int64_t width_;
    std::conditional_t<Loader::branches, const Loader&, Loader> loader_;
    std::conditional_t<single, Output, const Output&> output_;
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
