#pragma once

// A block of narrow float32 rows, for the loops of narrow_softmax.hpp. Include this header only in
// files that are compiled once per instruction set.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reduce/cpu/exponential.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/tuning.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/folds/jobs.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

inline constexpr std::int64_t flat_lanes = register_bytes / sizeof(float);

/// Up to `narrow_block_rows` consecutive rows of at most `lanes` columns, with the group of each.
///
/// The rows lie back to back, so that one vector holds several. An array of accumulators has
/// `lanes` columns for each group. One access of that many lanes moves a row to or from such an
/// array. It reaches into the next row if the rows are narrower, so the spare accumulators mean
/// nothing.
template <int lanes> class NarrowBlock {
public:
    /// The spare elements take the last vector, and the last access of `lanes` columns.
    using Buffer = float[(tuning::narrow_block_rows * lanes) + flat_lanes + lanes];

    /// Room for a caller's intermediate rows.
    alignas(64) Buffer scratch;

    NarrowBlock(const GroupedRows& rows, std::int64_t first)
        : rows_(rows),
          group_(rows.inverse.data != nullptr ? 0 : rows.mapping.group_of_entry(first)) {}

    /// Moves on to `range`, which must follow the rows that this block held before.
    KEYREDUCE_LOOP void move_to(Range range) {
        first_ = range.begin;
        count_ = range.size();
        clear_tail(scratch);
        if (rows_.inverse.data == nullptr) {
            expand_offsets();
        } else {
            rows_.inverse.with_pointer([&](const auto* inverse) { copy_ids(inverse + first_); });
        }
    }

    /// Returns the block's rows of a matrix. They are copied to buffer 0 or 1 if need be.
    KEYREDUCE_LOOP const float* read(const Input& matrix, int buffer) {
        const std::int64_t stride = matrix.stride;
        const std::int64_t width = this->width();
        const float* const start = static_cast<const float*>(matrix.data) + (first_ * stride);
        if (stride == width && is_inner()) {
            return start;
        }
        float* const copy = inputs_[buffer];
        if (stride == width) {
            std::memcpy(copy, start, count_ * width * sizeof(float));
        }
        for (std::int64_t i = 0, count = count_; stride != width && i < count; ++i) {
            unrolled<lanes>([&](auto column) {
                copy[(i * width) + column] = column < width ? start[(i * stride) + column] : 0;
            });
        }
        clear_tail(copy);
        return copy;
    }

    /// Stores the vector `make(i)` in the block's rows of `out`, for each `i` of `each_vector`.
    template <class Make> void write(void* out, Make make) {
        float* const start = static_cast<float*>(out) + (first_ * width());
        float* const target = is_inner() ? start : inputs_[0];
        each_vector([&](std::int64_t i) { make(i).store(target, i); });
        if (target != start) {
            std::memcpy(start, target, count_ * width() * sizeof(float));
        }
    }

    /// Calls `visit(i)` with the first element of each vector of the rows.
    template <class Visit> void each_vector(Visit visit) const {
        for (std::int64_t i = 0, elements = count_ * width(); i < elements; i += flat_lanes) {
            visit(i);
        }
    }

    /// Returns the block whose row r is accumulators[group[r]].
    KEYREDUCE_LOOP const float* gather(const float* accumulators) {
        const std::int64_t width = this->width();
        const std::int64_t count = count_;
        const Ahead ahead = ahead_;
        const auto take = [&](std::int64_t i) {
            Pack<float, lanes>::load(accumulators, first_accumulator(i))
                .store(gathered_, i * width);
        };
        std::int64_t i = 0;
        for (; i + turns <= count; i += turns) {
            ahead.prefetch(i);
            unrolled<turns>([&](auto turn) { take(i + turn); });
        }
        for (; i < count; ++i) {
            take(i);
        }
        clear_tail(gathered_);
        return gathered_;
    }

    /// For each row r, sets accumulators[group[r]] = combine(rows[r], accumulators[group[r]]).
    template <class Combine>
    KEYREDUCE_LOOP void scatter(double* accumulators, const float* rows, Combine combine) const {
        // No vector may be wider than a register.
        constexpr int part = lesser<int>(lanes, register_bytes / sizeof(double));
        using Part = Pack<double, part>;
        const std::int64_t width = this->width();
        const auto take = [&](std::int64_t i) {
            double* const held = accumulators + first_accumulator(i);
            unrolled<lanes / part>([&](auto k) {
                Part row = widened(Pack<float, part>::load(rows, (i * width) + (k * part)));
                if constexpr (part == 1) {
                    // GCC would turn a scalar maximum into a branch around the store.
                    using Pair = Pack<double, 2>;
                    *held = Pair::zip(combine, Pair::all(row.vector), Pair::all(*held)).vector[0];
                } else {
                    Part::zip(combine, row, Part::load(held, k * part)).store(held, k * part);
                }
            });
        };
        // Neighbouring rows often share a group, and would wait for each other's stores. Rows from
        // distant parts of the block therefore take turns.
        const Ahead ahead = ahead_;
        constexpr std::int64_t distance = tuning::narrow_block_rows / turns;
        if (count_ == tuning::narrow_block_rows) {
            for (std::int64_t i = 0; i < distance; ++i) {
                ahead.prefetch(i * turns);
                unrolled<turns>([&](auto turn) { take(i + (turn * distance)); });
            }
            return;
        }
        for (std::int64_t i = 0, count = count_; i < count; ++i) {
            take(i);
        }
    }

private:
    /// The number of equal groups that `expand_offsets` stores at once.
    static constexpr int run = 16;
    /// The number of rows that `gather` and `scatter` take between two prefetches.
    static constexpr int turns = 8;

    /// The ids of the next block. `gather` and `scatter` leave memory idle, so they prefetch those.
    struct Ahead {
        const void* ids;
        std::int64_t id_bytes;

        void prefetch(std::int64_t row) const {
            prefetch_line(static_cast<const char*>(ids) + (row * id_bytes));
        }
    };

    std::int64_t width() const { return lanes <= 2 ? lanes : rows_.width; }

    /// Returns whether the rows fill their vectors, and an access may reach past the last of them.
    bool is_inner() const { return first_ + tuning::narrow_block_rows < rows_.mapping.rows; }

    std::int64_t first_accumulator(std::int64_t i) const {
        return std::int64_t{groups_[i]} * lanes;
    }

    void clear_tail(float* buffer) const {
        std::memset(buffer + (count_ * width()), 0, (flat_lanes + lanes) * sizeof(float));
    }

    template <class Id> void copy_ids(const Id* ids) {
        using Bits = std::make_unsigned_t<Id>;
        const bool has_next = first_ + (2 * tuning::narrow_block_rows) <= rows_.mapping.rows;
        ahead_ = {ids + (has_next ? tuning::narrow_block_rows : 0), sizeof(Id)};
        const std::int64_t count = count_;
        const auto last = static_cast<Bits>(rows_.mapping.groups - 1);
        // The top bit is set by an id that is negative, or is greater than the last.
        Bits flags = 0;
        KEYREDUCE_VECTORISE(reduction(| : flags))
        for (std::int64_t i = 0; i < count; ++i) {
            const auto id = static_cast<Bits>(ids[i]);
            flags |= id | (last - id);
            groups_[i] = static_cast<std::uint32_t>(id);
        }
        for (std::int64_t i = 0; static_cast<Id>(flags) < 0 && i < count; ++i) {
            checked(ids[i], rows_.mapping.groups);
        }
    }

    void expand_offsets() {
        const std::int64_t* const offsets = rows_.mapping.offsets;
        const std::int64_t count = count_;
        const std::int64_t first = first_;
        std::int64_t group = group_;
        for (std::int64_t i = 0; i < count; ++group) {
            const std::int64_t end = lesser(offsets[group + 1] - first, count);
            // A run may spill into the next group, which overwrites it.
            do {
                Pack<std::uint32_t, run>::all(static_cast<std::uint32_t>(group)).store(groups_, i);
                i += run;
            } while (i < end);
            i = end;
        }
        group_ = group - 1;
    }

    const GroupedRows& rows_;
    /// For a compact mapping, the group of the last row so far.
    std::int64_t group_;
    std::int64_t first_ = 0;
    std::int64_t count_ = 0;
    Ahead ahead_{this, 0};
    alignas(64) std::uint32_t groups_[tuning::narrow_block_rows + run];
    alignas(64) Buffer gathered_;
    alignas(64) Buffer inputs_[2];
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
