#pragma once

// The vector loop of a segment reduction. Only for files that are compiled once per instruction
// set.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Runs one task.
///
/// A group is taken a block of rows at a time. For each tile of columns, the block is combined in
/// registers and then folded into the carries; a group of one block goes straight to the output.
template <class Tile, class Combiner, class Loader, class Output> class ReduceLoop {
public:
    KEYREDUCE_INLINE ReduceLoop(const Mapping& mapping, const Loader& loader, const Output& output,
                                const ReduceTask& task)
        : mapping_(mapping), loader_(loader), output_(output), task_(task) {}

    KEYREDUCE_INLINE void run() const {
        Carries carries[divide_up(max_task_columns, Tile::columns) * Tile::packs];
        for (std::int64_t group = task_.groups.begin; group < task_.groups.end; ++group) {
            const Range entries = task_.carries != nullptr
                                      ? task_.entries
                                      : Range{mapping_.offsets[group], mapping_.offsets[group + 1]};
            if (entries.size() == 0) {
                fill_empty(group);
            } else if (entries.size() <= block_rows() && task_.carries == nullptr) {
                reduce_short(group, entries);
            } else {
                reduce_long(group, entries, carries);
            }
        }
    }

private:
    using Value = Loader::Value;
    using Carry = Combiner::template Carry<Value>;
    using Values = Pack<Value, Tile::lanes>;
    using Carries = Pack<Carry, Tile::lanes>;

    /// How many rows a core can stream at once.
    static constexpr std::int64_t streams = 8;

    struct Block {
        Values packs[Tile::packs];
    };

    KEYREDUCE_INLINE std::int64_t tiles() const { return Tile::count(task_.columns.size()); }

    /// Where a row takes several tiles, each row of a block is a stream of its own.
    KEYREDUCE_INLINE std::int64_t block_rows() const {
        return tiles() > 1 ? streams : max_block_rows;
    }

    /// How many entries ahead to prefetch: streams fetch the same tile of the next block.
    KEYREDUCE_INLINE std::int64_t distance() const { return tiles() > 1 ? streams : 3 * streams; }

    KEYREDUCE_INLINE Tile tile(std::int64_t index) const {
        return Tile(task_.columns.begin + (index * Tile::columns), task_.columns.end);
    }

    KEYREDUCE_INLINE void fill_empty(std::int64_t group) const {
        for (std::int64_t column = task_.columns.begin; column < task_.columns.end; ++column) {
            output_.matrix[group][column] = output_.empty;
        }
    }

    KEYREDUCE_INLINE void reduce_short(std::int64_t group, Range entries) const {
        for (std::int64_t index = 0; index < tiles(); ++index) {
            const Tile at = tile(index);
            const Block block = combine_block(group, entries, index);
            for (int pack = 0; pack < Tile::packs; ++pack) {
                output_.store(group, at.column[pack], block.packs[pack], entries.size());
            }
        }
    }

    KEYREDUCE_INLINE void reduce_long(std::int64_t group, Range entries, Carries* carries) const {
        for (std::int64_t slot = 0; slot < tiles() * Tile::packs; ++slot) {
            carries[slot] = Carries::all(Combiner::template identity<Carry>());
        }
        for (std::int64_t begin = entries.begin; begin < entries.end; begin += block_rows()) {
            const Range rows{begin, lesser(begin + block_rows(), entries.end)};
            for (std::int64_t index = 0; index < tiles(); ++index) {
                const Block block = combine_block(group, rows, index);
                for (int pack = 0; pack < Tile::packs; ++pack) {
                    Carries& carry = carries[(index * Tile::packs) + pack];
                    carry = Combiner::combine(carry, block.packs[pack].template as<Carry>());
                }
            }
        }
        for (std::int64_t index = 0; index < tiles(); ++index) {
            const Tile at = tile(index);
            for (int pack = 0; pack < Tile::packs; ++pack) {
                const Carries& carry = carries[(index * Tile::packs) + pack];
                if (task_.carries != nullptr) {
                    carry.store(static_cast<Carry*>(task_.carries) +
                                (at.column[pack] - task_.columns.begin));
                } else {
                    output_.store(group, at.column[pack], carry, entries.size());
                }
            }
        }
    }

    KEYREDUCE_INLINE Block combine_block(std::int64_t group, Range entries,
                                         std::int64_t index) const {
        // Narrow rows in order share their cache lines, and need no help.
        const bool scattered = Tile::columns * sizeof(Value) >= 32 || mapping_.order != nullptr;
        return scattered && task_.prefetch ? combine_rows<true>(group, entries, tile(index))
                                           : combine_rows<false>(group, entries, tile(index));
    }

    template <bool ahead>
    KEYREDUCE_INLINE Block combine_rows(std::int64_t group, Range entries, const Tile& at) const {
        Block block = identity();
        std::int64_t entry = entries.begin;
        if constexpr (Tile::columns == 1) {
            // A single accumulator would wait for each addition to finish.
            if (entries.size() >= 8) {
                Block others[3] = {block, block, block};
                for (; entry + 4 <= entries.end; entry += 4) {
                    take<ahead>(block, group, entry, at);
                    take<ahead>(others[0], group, entry + 1, at);
                    take<ahead>(others[1], group, entry + 2, at);
                    take<ahead>(others[2], group, entry + 3, at);
                }
                block.packs[0] =
                    Combiner::combine(Combiner::combine(block.packs[0], others[0].packs[0]),
                                      Combiner::combine(others[1].packs[0], others[2].packs[0]));
            }
        }
        for (; entry < entries.end; ++entry) {
            take<ahead>(block, group, entry, at);
        }
        return block;
    }

    KEYREDUCE_INLINE auto cursor_at(std::int64_t group, std::int64_t entry) const {
        return loader_.at(mapping_.order != nullptr ? checked(mapping_.order[entry], mapping_.rows)
                                                    : entry,
                          group);
    }

    KEYREDUCE_INLINE static Block identity() {
        Block block;
        for (Values& pack : block.packs) {
            pack = Values::all(Combiner::template identity<Value>());
        }
        return block;
    }

    template <bool ahead>
    KEYREDUCE_INLINE void take(Block& block, std::int64_t group, std::int64_t entry,
                               const Tile& at) const {
        if constexpr (ahead) {
            prefetch(group, lesser(entry + distance(), mapping_.rows - 1), at);
        }
        const auto cursor = cursor_at(group, entry);
        for (int pack = 0; pack < Tile::packs; ++pack) {
            const auto loaded = loader_.template load<Values>(cursor, at.column[pack]);
            block.packs[pack] = Combiner::combine(block.packs[pack], loaded);
        }
    }

    KEYREDUCE_INLINE void prefetch(std::int64_t group, std::int64_t entry, const Tile& at) const {
        const auto cursor = cursor_at(group, entry);
        constexpr int lane_bytes = sizeof(*loader_.address(cursor, 0));
        constexpr int packs_per_line = greater(1, 64 / (Tile::lanes * lane_bytes));
        for (int pack = 0; pack < Tile::packs; pack += packs_per_line) {
            prefetch_line(loader_.address(cursor, at.column[pack]));
        }
        if constexpr (Tile::columns > 1) {
            // A row that starts within a cache line reaches into one more.
            const std::int64_t last = at.column[Tile::packs - 1] + Tile::lanes - 1;
            prefetch_line(loader_.address(cursor, last));
        }
    }

    // Copies, so that the compiler knows that stores leave them alone.
    Mapping mapping_;
    Loader loader_;
    Output output_;
    ReduceTask task_;
};

/// Combines the pieces of a long group in order, and stores the result.
template <class Combiner, class Carry, class Output>
void merge_pieces(const MergeTask& task, std::int64_t width, std::int64_t count,
                  const Output& output) {
    using Lane = Pack<Carry, 1>;
    auto* const total = static_cast<Carry*>(task.carries);
    for (std::int64_t piece = 1; piece < task.pieces; ++piece) {
        const Carry* const next = total + (piece * width);
        for (std::int64_t i = 0; i < task.columns.size(); ++i) {
            Combiner::combine(Lane::load(total + i), Lane::load(next + i)).store(total + i);
        }
    }
    for (std::int64_t i = 0; i < task.columns.size(); ++i) {
        output.store(task.group, task.columns.begin + i, Lane::load(total + i), count);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
