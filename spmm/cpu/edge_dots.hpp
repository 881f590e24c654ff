#pragma once

// Turns the terms that the loops of edge_loop.hpp leave into the dots of a run of edges, and stores
// them. A sum across the lanes of one vector is slow, so the terms of many edges are summed at
// once. Include this header only in files that are compiled once per instruction set.

#include <bit>
#include <cstdint>
#include <cstring>

#include "spmm/cpu/edge_stage.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class Value> class EdgeDots {
public:
    /// The number of terms that may be written between two calls of `add`.
    static constexpr std::int64_t capacity = max_run_edges * full_lanes<Value>;

    explicit EdgeDots(const spmm::EdgeJob& job) : mapping_(job.mapping), width_(job.shape.width) {
        const bool fused = job.fused_dot.out != nullptr;
        out_ = {.data = fused ? job.fused_dot.out : job.out,
                .row_stride = fused ? job.shape.heads : job.out_stride,
                .head_stride = 1,
                .type = fused ? job.arithmetic : job.out_type,
                .ids = job.out_ids};
        adds_ = fused ? job.fused_dot.accumulate : job.accumulate;
    }

    /// Looks up where the dots of `heads` of `entries` go. It returns those addresses if they are
    /// scattered, and otherwise null.
    const void* const* stage(Range entries, Range heads) {
        first_ = entries.begin;
        if (entries.size() > 0 && !is_dense(heads)) {
            stage_head(out_, heads.begin, mapping_, entries, rows_);
        }
        return is_listed(out_.ids) ? rows_ : nullptr;
    }

    Value* terms() { return terms_; }

    /// Takes the terms of `columns` of each of `heads`, where each head has left `length` of them
    /// per entry. Once a head's last columns have come, it stores the dots.
    KEYREDUCE_LOOP void add(Range entries, Range heads, Range columns, std::int64_t length) {
        const std::int64_t count = entries.size() * heads.size();
        Value* const dots = sum_each(count, length);
        if (columns.size() < width_) {
            // Such a tile holds a single head. Adding the tiles in float64 bounds the error.
            KEYREDUCE_VECTORISE()
            for (std::int64_t i = 0; i < count; ++i) {
                totals_[i] = (columns.begin == 0 ? 0 : totals_[i]) + dots[i];
                dots[i] = static_cast<Value>(totals_[i]);
            }
        }
        if (columns.end == width_ && count > 0) {
            store(entries, heads, dots);
        }
    }

private:
    static constexpr int lanes = full_lanes<Value>;
    using Whole = Pack<Value, lanes>;

    /// Returns the sums of `count` consecutive runs of `length` terms.
    Value* sum_each(std::int64_t count, std::int64_t length) {
        Value* values = terms_;
        if (length > lanes || !std::has_single_bit(static_cast<std::uint64_t>(length))) {
            values = padded_;
            length = pad(count, length);
        }
        fold_each<lanes>(values, count, length);
        return values;
    }

    /// Replaces `count` runs by their sums. Their `length` is a power of two, and at most `most`.
    template <int most>
    static void fold_each(Value* values, std::int64_t count, std::int64_t length) {
        if constexpr (most > 1) {
            if (length < most) {
                return fold_each<most / 2>(values, count, length);
            }
            for (std::int64_t at = 0; at < count; at += lanes) {
                fold<most>(values + (at * most)).store(values, at);
            }
        }
    }

    /// Returns the sums of a whole vector of runs of that `length`.
    template <int length> static Whole fold(const Value* values) {
        if constexpr (length == 1) {
            return Whole::load(values);
        } else {
            return sum_neighbours(fold<length / 2>(values),
                                  fold<length / 2>(values + (std::int64_t{length} / 2 * lanes)));
        }
    }

    /// Writes runs with the same sums into `padded_`. Returns their length, which is a power of two
    /// and at most a vector.
    std::int64_t pad(std::int64_t count, std::int64_t length) {
        const auto padded = lesser<std::int64_t>(
            static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length)), lanes);
        const std::int64_t last = (length - 1) / lanes * lanes;
        const Whole inside = Whole::all(1) - Whole::load(step<Value>.values, 64 + last - length);
        for (std::int64_t i = 0; i < count; ++i) {
            const Value* const run = terms_ + (i * length);
            Whole sum = unless_zero(inside, Whole::load(run, last));
            for (std::int64_t at = 0; at < last; at += lanes) {
                sum = sum + Whole::load(run, at);
            }
            sum.store(padded_, i * padded);
        }
        return padded;
    }

    /// Returns whether the dots of `heads` of consecutive entries are one array of `Value`.
    bool is_dense(Range heads) const {
        return out_.type == type_of<Value> && !is_listed(out_.ids) &&
               out_.row_stride == heads.size();
    }

    /// Stores the dense array `dots`, which is `[entries, heads]`.
    void store(Range entries, Range heads, const Value* dots) const {
        const std::int64_t count = heads.size();
        const auto each_row = [&]<class T = Value>(auto put) {
            for (std::int64_t i = 0; i < entries.size(); ++i) {
                put(static_cast<T*>(const_cast<void*>(rows_[entries.begin - first_ + i])),
                    dots + (i * count));
            }
        };
        if (is_dense(heads)) {
            Value* const out =
                static_cast<Value*>(const_cast<void*>(out_.data)) + (entries.begin * count);
            if (!adds_) {
                std::memcpy(out, dots, entries.size() * count * sizeof(Value));
                return;
            }
            KEYREDUCE_VECTORISE()
            for (std::int64_t i = 0; i < entries.size() * count; ++i) {
                out[i] += dots[i];
            }
        } else if (out_.type == type_of<Value> && !adds_) {
            with_copy<Value>(count, each_row);
        } else {
            spmm::Outputs<Value>{nullptr, 0, out_.type}.with_row(0, 0, [&]<class T>(T*) {
                each_row.template operator()<T>([&](T* row, const Value* own) {
                    for (std::int64_t head = 0; head < count; ++head) {
                        using Lane = Pack<Value, 1>;
                        (adds_ ? Lane::load(row, head) + Lane{own[head]} : Lane{own[head]})
                            .store(row, head);
                    }
                });
            });
        }
    }

    const Mapping& mapping_;
    spmm::Operand out_;
    std::int64_t width_;
    bool adds_;
    /// The entry that `rows_` starts with.
    std::int64_t first_ = 0;
    StagedSlot rows_;
    // Whole vectors are read and written past the last term, and padding at most doubles a run.
    alignas(64) Value terms_[capacity + (std::int64_t{lanes} * lanes)];
    alignas(64) Value padded_[(2 * capacity) + (std::int64_t{lanes} * lanes)];
    double totals_[max_run_edges];
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
