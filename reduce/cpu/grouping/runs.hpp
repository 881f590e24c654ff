#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {

/// Says how an item compares with the one before it. It holds flags, so that a scan needs no
/// branch.
struct Step {
    bool differs = false;
    bool descends = false;

    template <class T> static Step between(T before, T item) {
        return {item != before, item < before};
    }
};

/// Finds the runs of equal items in an ascending sequence. It stores one bit per item.
class Runs {
public:
    /// The number of items that the scan tries to skip at once.
    static constexpr std::int64_t stretch = 16;

    struct NeverFlat {
        bool operator()(std::int64_t /*item*/) const { return false; }
    };

    /// Scans the sequence. `compare(i)` returns the `Step` from item `i - 1` to item `i`. `flat(i)`
    /// is an optional short cut, which may return true if the `stretch` items from `i` on all equal
    /// item `i - 1`. The scan stops soon after it finds a descent.
    template <class Compare, class Flat = NeverFlat>
    Runs(std::int64_t size, int threads, Compare compare, Flat flat = {})
        : size_(size), chunks_(size, threads), starts_(ceil_div(size, word_bits)),
          before_(chunks_.count() + 1) {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            const Compare step_to = compare;
            const Flat is_flat = flat;
            std::uint64_t* const starts = starts_.data();
            std::int64_t count = 0;
            for (; begin < end && ascending_.load(std::memory_order_relaxed); begin += stretch) {
                const std::int64_t stop = std::min(begin + stretch, end);
                if (begin > 0 && stop - begin == stretch && is_flat(begin)) {
                    continue;
                }
                std::uint64_t word = 0;
                bool descends = false;
                for (std::int64_t i = stop - 1; i >= begin; --i) {
                    const Step step = i == 0 ? Step{.differs = true} : step_to(i);
                    word = (2 * word) + std::uint64_t{step.differs};
                    count += std::int64_t{step.differs};
                    descends |= step.descends;
                }
                if (descends) {
                    ascending_ = false;
                }
                starts[begin / word_bits] |= word << (begin % word_bits);
            }
            before_[chunk + 1] = count;
        });
        std::partial_sum(before_.begin(), before_.end(), before_.begin());
    }

    /// Returns whether the sequence never descends. The other methods may be called only if so.
    bool ascending() const { return ascending_; }

    std::int64_t count() const { return before_.back(); }

    /// Writes `count() + 1` offsets: the start of each run, and then the size of the sequence.
    void write_offsets(std::int64_t* offsets) const {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            std::int64_t* next = offsets + before_[chunk];
            for (; begin < end; begin += word_bits) {
                for (auto word = starts_[begin / word_bits]; word != 0; word &= word - 1) {
                    *next++ = begin + std::countr_zero(word);
                }
            }
        });
        offsets[count()] = size_;
    }

    /// Calls `visit(item, run)` for each item, in parallel.
    template <class Visit> void each_item(Visit visit) const {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            const std::uint64_t* const starts = starts_.data();
            std::int64_t run = before_[chunk] - 1;
            for (std::int64_t item = begin; item < end; ++item) {
                const auto bit = static_cast<std::uint64_t>(item);
                run +=
                    static_cast<std::int64_t>((starts[bit / word_bits] >> (bit % word_bits)) & 1U);
                visit(item, run);
            }
        });
    }

private:
    static constexpr std::int64_t word_bits = Chunks::alignment;

    std::int64_t size_;
    Chunks chunks_;
    std::vector<std::uint64_t> starts_;
    /// For each chunk, the number of runs that start before it.
    std::vector<std::int64_t> before_;
    std::atomic<bool> ascending_ = true;
};

} // namespace keyreduce::detail::cpu
