#pragma once

// A staged loader writes the addresses of its rows here, ahead of the vector loop. Include this
// header only in files that are compiled once per instruction set.

#include <cstdint>

#include "reduce/cpu/tuning.hpp"
#include "reduce/loaders.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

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

    Staged at(std::int64_t row) const { return {addresses_[0] + (row - staged_.begin), row}; }

private:
    static constexpr std::int64_t capacity = staged_rows - tuning::max_rows_ahead;
    static_assert(capacity >= max_block_rows + tuning::max_rows_ahead);

    KEYREDUCE_LOOP void refill(std::int64_t begin) {
        staged_ = {begin, lesser(begin + capacity, end_)};
        reached_ = staged_.end == end_ ? end_ : staged_.end - tuning::max_rows_ahead;
        const std::int64_t count = staged_.size();
        loader_.stage(mapping_, staged_, addresses_);
        // The loop also prefetches past the last row, where any address will do.
        for (int slot = 0; slot < Loader::slots && staged_.end == end_; ++slot) {
            for (std::int64_t extra = 0; extra < tuning::max_rows_ahead; ++extra) {
                addresses_[slot][count + extra] = this;
            }
        }
    }

    const Loader& loader_;
    const Mapping& mapping_;
    std::int64_t end_;
    Range staged_{0, 0};
    std::int64_t reached_ = 0;
    StagedSlot addresses_[greater(Loader::slots, 1)];
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
