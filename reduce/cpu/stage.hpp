#pragma once

// The window in which a staged loader looks up its rows. Only for files that are compiled once
// per instruction set.

#include <cstdint>

#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The furthest that a loop prefetches.
inline constexpr std::int64_t max_rows_ahead = 20;
/// How many rows a core can stream at once.
inline constexpr std::int64_t streams = 8;

/// The cursors of a staged loader, for the rows of a compact mapping up to `end`, in ascending
/// order.
template <class Loader> class Stage {
public:
    Stage(const Loader& loader, const Mapping& mapping, std::int64_t end)
        : loader_(loader), mapping_(mapping), end_(end) {}

    /// Makes `at` valid for `rows`, at most `max_block_rows`, and for `max_rows_ahead` more that
    /// are only prefetched.
    void reach(Range rows) {
        if (rows.end > reached_) [[unlikely]] {
            refill(rows.begin);
        }
    }

    Staged at(std::int64_t row) const { return {table_[0] + (row - staged_.begin), row}; }

private:
    static constexpr std::int64_t capacity = staged_rows - max_rows_ahead;
    static_assert(capacity >= max_block_rows + max_rows_ahead);

    KEYREDUCE_LOOP void refill(std::int64_t begin) {
        staged_ = {begin, lesser(begin + capacity, end_)};
        reached_ = staged_.end == end_ ? end_ : staged_.end - max_rows_ahead;
        const std::int64_t count = staged_.size();
        loader_.stage(mapping_, staged_, table_);
        // Behind the last row, any address will do for a prefetch.
        for (int slot = 0; slot < Loader::slots && staged_.end == end_; ++slot) {
            for (std::int64_t extra = 0; extra < max_rows_ahead; ++extra) {
                table_[slot][count + extra] = this;
            }
        }
    }

    const Loader& loader_;
    const Mapping& mapping_;
    std::int64_t end_;
    Range staged_{0, 0};
    std::int64_t reached_ = 0;
    StagedSlot table_[greater(Loader::slots, 1)];
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
