#pragma once

// Runs one task of an edge job on the loops of edge_loop.hpp. It cuts the task's edges into *runs*
// that can be staged at once, and the columns of each run into tiles. Include this header only in
// files that are compiled once per instruction set.

#include <bit>
#include <cstdint>

#include "reduce/cpu/schedule.hpp"
#include "spmm/cpu/edge_dots.hpp"
#include "spmm/cpu/edge_forms.hpp"
#include "spmm/cpu/edge_stage.hpp"
#include "spmm/cpu/edge_totals.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// A range, cut into as few pieces of at most `most` units as possible, and as evenly as possible.
/// A unit is `unit` long, except that the last one ends with the range.
class Cuts {
public:
    Cuts(Range range, std::int64_t unit, std::int64_t most) : range_(range), unit_(unit) {
        const std::int64_t units = ceil_div(range.size(), unit);
        const std::int64_t pieces = ceil_div(units, most);
        shorter_ = units / pieces * unit;
        longer_end_ = range.begin + ((units % pieces) * (shorter_ + unit));
    }

    Range first() const { return after({range_.begin, range_.begin}); }

    /// Returns the piece that follows `piece`. After the last piece, the result is empty.
    Range after(Range piece) const {
        const std::int64_t length = shorter_ + (piece.end < longer_end_ ? unit_ : 0);
        return {piece.end, lesser(piece.end + length, range_.end)};
    }

private:
    Range range_;
    std::int64_t unit_;
    std::int64_t shorter_;
    std::int64_t longer_end_;
};

template <class Value> class EdgeTask {
public:
    /// The task takes `part` of each row, and its entries stop at `end`.
    EdgeTask(const spmm::EdgeJob& job, ChosenLoops<Value> loops, Part part, std::int64_t end)
        : job_(job), loops_(loops), part_(part), spans_heads_(loops.first().form.spans_heads),
          reads_ids_(loops.first().form.id_bytes > 0),
          heads_(part.heads, 1, spans_heads_ ? heads_per_tile<Value>(job.shape.width) : 1),
          columns_(part.columns, lanes, loops.first().packs),
          run_edges_(reads_ids_ ? max_blocks * max_block_rows : run_edges_of(job)), totals_(job),
          stage_(job, end), dots_(job) {
        for (std::int64_t column = 0, head = 0; spans_heads_ && column < max_columns; ++column) {
            head += column == (head + 1) * job.shape.width ? 1 : 0;
            head_of_column_[column] = static_cast<std::int32_t>(head);
        }
        tile_.halvings = halvings_of(job.shape.width);
        tile_.head_of_column = head_of_column_;
        tile_.empty = static_cast<Value>(job.empty);
        tile_.terms = dots_.terms();
        if (reads_ids_) {
            stage_.bypass(tile_);
        }
    }

    /// Computes the dots of `entries`, for a job that has no other result.
    KEYREDUCE_LOOP void dots(Range entries) {
        for (std::int64_t begin = entries.begin; begin < entries.end; begin += run_edges_) {
            const std::int64_t offsets[]{begin, lesser(begin + run_edges_, entries.end)};
            run(offsets, 1, [](Range, const auto&) {});
        }
    }

    KEYREDUCE_LOOP void reduce(const ReduceTask& task) {
        if (task.carries != nullptr) {
            const std::int64_t first = columns_of(part_).begin;
            reduce_in_blocks(task.entries, static_cast<double*>(task.carries) + first);
            return;
        }
        const std::int64_t* const offsets = job_.mapping.offsets;
        const std::int64_t most_groups =
            totals_.are_final() ? task.groups.size()
                                : scratch_size / lesser(job_.shape.size(), max_columns);
        for (std::int64_t group = task.groups.begin; group < task.groups.end;) {
            if (job_.mapping.count(group) > max_block_rows) {
                reduce_in_blocks({offsets[group], offsets[group + 1]}, carries_);
                totals_.store_carries(group, columns_of(part_), carries_,
                                      job_.mapping.count(group));
                ++group;
                continue;
            }
            const std::int64_t last_group = lesser(group + most_groups, task.groups.end);
            const std::int64_t last_entry = offsets[group] + run_edges_;
            // A loop that reads ids needs no room in the stage, and finds the next long group
            // itself.
            std::int64_t end = reads_ids_ ? last_group : group + 1;
            while (end < last_group &&
                   offsets[end + 1] <= lesser(last_entry, offsets[end] + max_block_rows)) {
                ++end;
            }
            group += reduce_groups({group, end});
        }
    }

    /// Returns where a part lies in a row of the result. A part is whole heads, or lies in one
    /// head.
    static Range columns_of(Part part, std::int64_t width) {
        return {(part.heads.begin * width) + part.columns.begin,
                ((part.heads.end - 1) * width) + part.columns.end};
    }

private:
    static constexpr int lanes = full_lanes<Value>;
    static constexpr std::int64_t max_columns = std::int64_t{tuning::max_edge_packs} * lanes;
    static constexpr std::int64_t scratch_size = 32 * max_columns;
    /// The greatest number of blocks of a long group in one run.
    static constexpr std::int64_t max_blocks = 16;

    /// Returns the edges in a run. Each tile reads another piece of the same rows, so a run of wide
    /// rows is short. The processor then sees a few long streams instead of many scattered reads.
    static std::int64_t run_edges_of(const spmm::EdgeJob& job) {
        return streams_rows(job)
                   ? tuning::streams
                   : greater<std::int64_t>(
                         lesser(tuning::run_elements / job.shape.size(), max_run_edges), 16);
    }

    Range columns_of(Part part) const { return columns_of(part, job_.shape.width); }

    /// Reduces whole groups that are no longer than a block, and returns how many it has done.
    std::int64_t reduce_groups(Range groups) {
        std::int64_t done = 0;
        tile_.sign = totals_.sign();
        tile_.accumulate = job_.accumulate;
        run(job_.mapping.offsets + groups.begin, groups.size(), [&](Range columns, auto loop) {
            if (totals_.are_final()) {
                tile_.out_stride = job_.out_stride;
                tile_.out = static_cast<Value*>(job_.out) + (groups.begin * job_.out_stride) +
                            columns.begin;
                done = loop(tile_);
            } else {
                done = into_scratch(columns, loop);
                totals_.store_rows({groups.begin, groups.begin + done}, columns, scratch_,
                                   job_.mapping);
            }
        });
        return done;
    }

    /// Reduces the `entries` of one long group into `carries`, which has the columns of the part.
    /// The loops see blocks of those entries as groups.
    void reduce_in_blocks(Range entries, double* carries) {
        tile_.sign = 1;
        tile_.accumulate = false;
        const std::int64_t first = columns_of(part_).begin;
        for (std::int64_t begin = entries.begin; begin < entries.end; begin += run_edges_) {
            const std::int64_t end = lesser(begin + run_edges_, entries.end);
            std::int64_t offsets[max_blocks + 1];
            const std::int64_t blocks = ceil_div(end - begin, max_block_rows);
            for (std::int64_t block = 0; block <= blocks; ++block) {
                offsets[block] = lesser(begin + (block * max_block_rows), end);
            }
            run(offsets, blocks, [&](Range columns, auto loop) {
                into_scratch(columns, loop);
                for (std::int64_t block = 0; block < blocks; ++block) {
                    totals_.carry(carries + (columns.begin - first),
                                  scratch_ + (block * columns.size()), columns.size(),
                                  begin == entries.begin && block == 0);
                }
            });
        }
    }

    std::int64_t into_scratch(Range columns, EdgeLoops<Value>::Loop loop) {
        tile_.out = scratch_;
        tile_.out_stride = columns.size();
        return loop(tile_);
    }

    /// Stages the edges of `groups` groups, and goes over their tiles. `reduce(columns, loop)` must
    /// point `tile_` at an output for those columns of the result, and call the loop.
    template <class Reduce>
    void run(const std::int64_t* offsets, std::int64_t groups, const Reduce& reduce) {
        const Range entries{offsets[0], offsets[groups]};
        for (Range heads = heads_.first(); heads.size() > 0; heads = heads_.after(heads)) {
            if (!reads_ids_) {
                stage_.fill(entries, heads, tile_);
            }
            tile_.heads = heads.size();
            if (loops_.dots != nullptr || loops_.groups->form.dots) {
                tile_.dots = dots_.stage(entries, heads);
            }
            for (Range columns = columns_.first(); columns.size() > 0;
                 columns = columns_.after(columns)) {
                const Range in_result = columns_of({heads, columns});
                tile_.columns = {columns.begin, columns.begin + in_result.size()};
                if (loops_.groups != nullptr) {
                    tile_.offsets = offsets;
                    tile_.groups = groups;
                    reduce(in_result, loops_.groups->for_columns(in_result.size()));
                    if (loops_.groups->form.dots) {
                        dots_.add(entries, heads, columns, terms_of(columns));
                    }
                }
                if (loops_.dots != nullptr) {
                    run_dots(entries, heads, columns);
                }
            }
        }
    }

    /// Returns the terms that a loop leaves for each edge and head.
    std::int64_t terms_of(Range columns) const {
        const auto count = static_cast<std::uint64_t>(columns.size());
        return spans_heads_
                   ? columns.size() >> tile_.halvings
                   : lesser<std::int64_t>(static_cast<std::int64_t>(std::bit_floor(count)), lanes);
    }

    KEYREDUCE_LOOP void run_dots(Range entries, Range heads, Range columns) {
        EdgeTile<Value> tile = tile_;
        if (loops_.groups != nullptr) {
            // The loop over the groups has just read these rows.
            tile.prefetched[0] = nullptr;
            tile.dots = loops_.groups->form.spans_heads ? nullptr : tile.dots;
        }
        const std::int64_t most =
            spans_heads_ ? EdgeDots<Value>::capacity / (heads.size() * terms_of(columns))
                         : max_run_edges;
        for (std::int64_t begin = entries.begin; begin < entries.end; begin += most) {
            const std::int64_t offsets[]{begin, lesser(begin + most, entries.end)};
            tile.offsets = offsets;
            tile.groups = 1;
            tile.out_stride = 0;
            loops_.dots->for_columns(tile.columns.size())(tile);
            dots_.add({begin, offsets[1]}, heads, columns, terms_of(columns));
        }
    }

    const spmm::EdgeJob& job_;
    ChosenLoops<Value> loops_;
    Part part_;
    bool spans_heads_;
    bool reads_ids_;
    Cuts heads_;
    Cuts columns_;
    std::int64_t run_edges_;
    EdgeTile<Value> tile_{};
    EdgeTotals<Value> totals_;
    EdgeStage<Value> stage_;
    EdgeDots<Value> dots_;
    std::int32_t head_of_column_[max_columns];
    alignas(64) Value scratch_[scratch_size + lanes];
    double carries_[tuning::max_task_columns];
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
