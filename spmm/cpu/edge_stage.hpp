#pragma once

// Looks up and checks what a run of edges reads, before the loops of edge_loop.hpp see it. Include
// this header only in files that are compiled once per instruction set.

#include <cstdint>
#include <cstring>

#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/stage.hpp"
#include "reduce/cpu/validation.hpp"
#include "spmm/cpu/edge_loop.hpp"
#include "spmm/operands.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The greatest number of edges in a run. `stage_rows` may write 8 addresses past the last edge.
inline constexpr std::int64_t max_run_edges = staged_rows - tuning::edges_ahead - 8;

/// Returns whether one tile of all rows of `operand` is too much for a core's own caches.
/// Prefetching rows that are there already only takes time.
inline bool is_worth_prefetching(const spmm::Operand& operand) {
    const std::int64_t tile_bytes =
        lesser<std::int64_t>(operand.row_stride * element_bytes(operand.type), 512);
    return operand.ids.kind != spmm::RowIds::Kind::group &&
           operand.ids.rows * tile_bytes > tuning::cached_tile_bytes;
}

/// Returns whether the message has wide rows that are read about once each, as those of a gradient
/// block are, and that are too many for the caches. Each row is then a stream from main memory
/// while the tiles go over it. A core can follow only a few streams, so such a job has short runs
/// and prefetches few edges ahead.
inline bool streams_rows(const spmm::EdgeJob& job) {
    const std::int64_t width = job.shape.size();
    if (width <= tuning::short_row_columns ||
        job.mapping.rows <= tuning::shared_cache_elements / width) {
        return false;
    }
    bool result = false;
    for (int i = 0; i < job.message.count; ++i) {
        const spmm::RowIds& ids = job.message.operands[i].ids;
        result = result || (ids.kind != spmm::RowIds::Kind::group && ids.rows >= job.mapping.rows);
    }
    return result;
}

struct IdGuard {
    KEYREDUCE_INLINE static std::int64_t checked(std::int64_t index, std::int64_t bound) {
        return cpu::checked(index, bound);
    }
};

/// Fills `slot` with the address of `head` in the row of `operand`, for each of `entries`.
KEYREDUCE_LOOP inline void stage_head(spmm::Operand operand, std::int64_t head,
                                      const Mapping& mapping, Range entries, StagedSlot& slot) {
    operand.data = advanced(operand.data, head * operand.head_stride * element_bytes(operand.type));
    operand.scalar = false;
    spmm::stage_rows<IdGuard>(operand, mapping, entries, slot);
    if (is_listed(operand.ids)) {
        // The processor does not follow a stream that is read in such bursts.
        const std::int64_t bytes = operand.ids.kind == spmm::RowIds::Kind::int32 ? 4 : 8;
        const std::int64_t end = lesser(entries.end + entries.size(), mapping.rows) * bytes;
        for (std::int64_t at = entries.end * bytes; at < end; at += 64) {
            prefetch_for_reading(advanced(operand.ids.data, at));
        }
    }
}

/// Calls `body(copy)`, where `copy(to, from)` copies `count` values. They are at most `most`.
template <class Value, int most = full_lanes<Value>, class Body>
void with_copy(std::int64_t count, const Body& body) {
    if (count == most) {
        body([](Value* to, const Value* from) { std::memcpy(to, from, most * sizeof(Value)); });
    } else if constexpr (most > 1) {
        if (count <= most / 2) {
            return with_copy<Value, most / 2>(count, body);
        }
        body([rest = count - (most / 2)](Value* to, const Value* from) {
            std::memcpy(to, from, most / 2 * sizeof(Value));
            std::memcpy(to + rest, from + rest, most / 2 * sizeof(Value));
        });
    }
}

template <class Value> class EdgeStage {
public:
    /// The edges are those of one task, whose entries stop at `end`.
    EdgeStage(const spmm::EdgeJob& job, std::int64_t end)
        : job_(job), end_(end),
          distance_(streams_rows(job) ? tuning::streams / 2 : tuning::edges_ahead) {
        const auto take = [&](int slot, const spmm::Operand& operand) {
            operands_[slot] = &operand;
            bool known = false;
            for (int i = 0; i < prefetched_count_; ++i) {
                known = known || operands_[prefetched_[i]]->data == operand.data;
            }
            if (!known && is_worth_prefetching(operand) && prefetched_count_ < max_prefetched) {
                prefetched_[prefetched_count_++] = slot;
            }
        };
        for (int i = 0; i < job.message.count; ++i) {
            take(i, job.message.operands[i]);
        }
        if (job.fused_dot.out != nullptr) {
            take(job.message.count, job.fused_dot.dot_operand);
        }
        for (int i = 0; job.masked && i < job.forward_message.count; ++i) {
            take(first_forward_row + i, job.forward_message.operands[i]);
        }
        if (job.masked) {
            take(extremum_row, job.extremum);
        }
    }

    /// Points `tile` at the operands themselves, for a loop that reads ids.
    void bypass(EdgeTile<Value>& tile) const {
        static constexpr Value one = 1;
        const spmm::Message& message = job_.message;
        tile.factor = &message.operands[0];
        tile.prefetch_end = prefetched_count_ > 0 ? end_ - tuning::edges_ahead : 0;
        tile.scales = message.scaled ? static_cast<const Value*>(message.scale.data) : &one;
        tile.scale_step = message.scaled ? 1 : 0;
    }

    /// Stages `heads` of the `entries`, and points `tile` at them.
    KEYREDUCE_LOOP void fill(Range entries, Range heads, EdgeTile<Value>& tile) {
        const Range reach{entries.begin,
                          lesser(entries.end + (prefetched_count_ > 0 ? distance_ : 0), end_)};
        for (int slot = 0; slot < row_slots && entries.size() > 0; ++slot) {
            if (operands_[slot] != nullptr) {
                stage_head(*operands_[slot], heads.begin, job_.mapping, reach, rows_[slot]);
            }
        }
        for (int i = 0; i < prefetched_count_; ++i) {
            const void** const slot = rows_[prefetched_[i]];
            // The loops also prefetch past the task's last edge, where any row will do.
            for (std::int64_t edge = reach.size(); edge < entries.size() + distance_; ++edge) {
                slot[edge] = operands_[prefetched_[i]]->data;
            }
            tile.prefetched[i] = slot + distance_;
        }
        tile.rows = rows_;
        tile.first = entries.begin;
        if (job_.aggregation != spmm::Aggregation::dot) {
            tile.scales = scales_of(job_.message, entries, heads, scales_);
        }
        if (job_.aggregation == spmm::Aggregation::min) {
            const Value* const given = tile.scales;
            KEYREDUCE_VECTORISE()
            for (std::int64_t i = 0; i < entries.size() * heads.size(); ++i) {
                scales_[i] = -given[i];
            }
            tile.scales = scales_;
        }
        if (job_.masked) {
            tile.forward_scales =
                job_.forward_message.scaled && job_.message.scaled &&
                        job_.forward_message.scale == job_.message.scale
                    ? tile.scales
                    : scales_of(job_.forward_message, entries, heads, forward_scales_);
        }
        tile.next_scales = next_scales(entries, heads.begin);
    }

private:
    /// Returns the addresses of the scales that follow `entries`, as many as it has.
    const void* const* next_scales(Range entries, std::int64_t head) {
        const spmm::Operand& scale = job_.message.scale;
        if (!job_.message.scaled || !is_listed(scale.ids) || entries.end + entries.size() > end_) {
            return nullptr;
        }
        stage_head(scale, head, job_.mapping, {entries.end, entries.end + entries.size()},
                   scale_rows_);
        return scale_rows_;
    }

    /// Returns the scales of `message` as a dense array `[entries, heads]`. They are copied into
    /// `buffer`, unless the caller's array has that form.
    KEYREDUCE_LOOP const Value* scales_of(const spmm::Message& message, Range entries, Range heads,
                                          Value* buffer) {
        const spmm::Operand& scale = message.scale;
        const std::int64_t count = entries.size();
        const std::int64_t width = heads.size();
        if (!message.scaled || count == 0) {
            KEYREDUCE_VECTORISE()
            for (std::int64_t i = 0; i < count * width; ++i) {
                buffer[i] = 1;
            }
            return buffer;
        }
        const Value* const all = static_cast<const Value*>(scale.data);
        if (scale.ids.kind == spmm::RowIds::Kind::entry && scale.row_stride == width &&
            (width == 1 || scale.head_stride == 1)) {
            // A loop that spans heads loads a whole vector of scales, even for one head, which must
            // not pass the end of the array.
            if (job_.shape.heads == 1 ||
                (scale.ids.rows - entries.end) * width >= full_lanes<Value>) {
                return all + (entries.begin * width) + (heads.begin * scale.head_stride);
            }
        }
        stage_head(scale, heads.begin, job_.mapping, entries, scale_rows_);
        const auto each_row = [&](auto copy) {
            for (std::int64_t i = 0; i < count; ++i) {
                copy(buffer + (i * width), static_cast<const Value*>(scale_rows_[i]));
            }
        };
        if (width > 1 && scale.head_stride == 0) {
            each_row([](Value* to, const Value* from) {
                Pack<Value, full_lanes<Value>>::all(*from).store(to);
            });
        } else {
            with_copy<Value>(width, each_row);
        }
        return buffer;
    }

    const spmm::EdgeJob& job_;
    std::int64_t end_;
    /// How many edges ahead the staged rows are prefetched.
    std::int64_t distance_;
    const spmm::Operand* operands_[row_slots]{};
    int prefetched_[max_prefetched]{};
    int prefetched_count_ = 0;
    alignas(64) StagedSlot rows_[row_slots];
    StagedSlot scale_rows_;
    /// A tile spans at most as many heads as a vector has lanes.
    Value scales_[staged_rows * full_lanes<Value>];
    Value forward_scales_[staged_rows];
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
