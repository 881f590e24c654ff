#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "reduce/cpu/grouping/key_table.hpp"
#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {

/// Encodes the keys of each row as one unsigned number, its *code*, which sorts as the row does.
/// Each column takes only the bits that its range of keys needs. A code can be longer than 64 bits,
/// so it is read one word at a time.
template <class Key> class KeyCodes {
public:
    /// Requires at least one row.
    KeyCodes(const KeyTable<Key>& table, int threads) {
        fields_.reserve(table.columns.size());
        const Chunks chunks(table.rows, threads);
        for (auto column = table.columns.rbegin(); column != table.columns.rend(); ++column) {
            const auto [least, most] = range_of(*column, chunks);
            const int bits =
                static_cast<int>(std::bit_width(unsigned_of(most) - unsigned_of(least)));
            fields_.push_back({*column, unsigned_of(least), bits_, bits});
            bits_ += bits;
        }
    }

    int bits() const { return bits_; }

    /// For `i` from `begin` to `end`, sets `out[i]` to bits `[low, low + count)` of the code of row
    /// `row_at(i)`, where `0 < count < 64`.
    template <class RowAt>
    void read(int low, int count, std::int64_t begin, std::int64_t end, RowAt row_at,
              std::uint64_t* out) const {
        const std::uint64_t mask = (std::uint64_t{1} << count) - 1;
        for (; begin < end; begin += tuning::key_block_rows) {
            const std::int64_t stop = std::min(begin + tuning::key_block_rows, end);
            std::fill(out + begin, out + stop, 0);
            for (const auto [column, least, position, bits] : fields_) {
                if (bits == 0 || position >= low + count || position + bits <= low) {
                    continue;
                }
                // One rotation moves the field either way, and the mask drops what wraps around.
                const int shift = position - low;
                const std::uint64_t all = ~std::uint64_t{0};
                const std::uint64_t keep = mask & (shift >= 0 ? all << shift : all >> -shift);
                for (std::int64_t i = begin; i < stop; ++i) {
                    out[i] |= std::rotl(unsigned_of(column[row_at(i)]) - least, shift) & keep;
                }
            }
        }
    }

private:
    struct Field {
        Column<Key> column;
        std::uint64_t least;
        int position;
        int bits;
    };

    static std::uint64_t unsigned_of(std::int64_t key) { return static_cast<std::uint64_t>(key); }

    static std::pair<Key, Key> range_of(Column<Key> column, const Chunks& chunks) {
        std::pair range{column[0], column[0]};
        std::mutex mutex;
        chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
            // The scan runs from both ends at once, which halves the chains of dependent
            // comparisons.
            Key low[2] = {column[begin], column[begin]};
            Key high[2] = {column[begin], column[begin]};
            for (std::int64_t last = end - 1; begin <= last; ++begin, --last) {
                const Key keys[2] = {column[begin], column[last]};
                for (int side = 0; side < 2; ++side) {
                    low[side] = lesser(low[side], keys[side]);
                    high[side] = greater(high[side], keys[side]);
                }
            }
            const std::scoped_lock lock(mutex);
            range = {std::min({range.first, low[0], low[1]}),
                     std::max({range.second, high[0], high[1]})};
        });
        return range;
    }

    std::vector<Field> fields_;
    int bits_ = 0;
};

} // namespace keyreduce::detail::cpu
