#pragma once

// The table of row addresses that a staged loader fills ahead of the vector loop. Include this
// header only in files that are compiled once per instruction set.

#include <cstdint>

#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The greatest distance, in rows, at which a loop prefetches. The exact distance matters little.
/// On Zen 3, with scattered rows of 64 floats, no distance from 8 to 48 rows and no other cache
/// level is faster.
inline constexpr std::int64_t max_rows_ahead = 20;
/// The number of rows that a core can read as concurrent memory streams.
inline constexpr std::int64_t streams = 8;

/// A sliding window of staged addresses, over the rows of a compact mapping up to `end`. The rows
/// must be visited in ascending order.
template <class Loader> class Stage {
public:
    Stage(const Loader& loader, const Mapping& mapping, std::int64_t end)
        : loader_(loader), mapping_(mapping), end_(end) {}

    /// Makes `at` valid for `rows`, of which there may be at most `max_block_rows`. The next
    /// `max_rows_ahead` rows become valid too, but only for prefetching.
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
        // The loop also prefetches past the last row, where any address will do.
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
