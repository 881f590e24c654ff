#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace keyreduce::detail::cpu {

/// Numbers the distinct ids that it is shown, from 0 on, in the order of their first appearance.
/// It is a hash table with linear probing, which is never more than half full.
class Numbering {
public:
    /// Returns the number of `id`, which is new if the id is.
    std::int64_t operator()(std::int64_t id) {
        if (2 * ids_.size() >= table_.size()) {
            grow();
        }
        std::int64_t& number = cell_of(id);
        if (number < 0) {
            number = std::ssize(ids_);
            ids_.push_back(id);
        }
        return number;
    }

    /// Returns the id that has each number.
    const std::vector<std::int64_t>& ids() const { return ids_; }

private:
    std::int64_t& cell_of(std::int64_t id) {
        // Multiplying by 2^64 over the golden ratio spreads regular sequences over the top bits.
        std::size_t cell = (static_cast<std::uint64_t>(id) * 0x9E3779B97F4A7C15U) >> (64 - bits_);
        while (table_[cell] >= 0 && ids_[table_[cell]] != id) {
            cell = (cell + 1) & (table_.size() - 1);
        }
        return table_[cell];
    }

    void grow() {
        bits_ += 2;
        table_.assign(std::size_t{1} << bits_, -1);
        for (std::int64_t number = 0; number < std::ssize(ids_); ++number) {
            cell_of(ids_[number]) = number;
        }
    }

    unsigned bits_ = 4;
    /// Each cell holds a number, or -1.
    std::vector<std::int64_t> table_;
    std::vector<std::int64_t> ids_;
};

} // namespace keyreduce::detail::cpu
