#include "spmm/views/selection.hpp"

#include <algorithm>
#include <bit>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {
namespace {

constexpr int word_bits = RankedWord::edges;

} // namespace

template <class IsSelected>
Selection::Selection(std::int64_t size, int threads, IsSelected is_selected)
    : size_(size), threads_(threads),
      words_(std::make_unique_for_overwrite<RankedWord[]>((size / word_bits) + 1)) {
    // The last word also holds the rank of the end of the list.
    words_[size / word_bits].bits = 0;
    Chunks(size, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        const IsSelected local = is_selected;
        for (std::int64_t first = begin; first < end; first += word_bits) {
            std::uint32_t bits = 0;
            if (first + word_bits <= end) {
                unrolled<word_bits>([&](auto bit) { bits |= local(first + bit) << bit; });
            } else {
                for (std::int64_t edge = first; edge < end; ++edge) {
                    bits |= local(edge) << (edge - first);
                }
            }
            words_[first / word_bits].bits = bits;
        }
    });
    for (RankedWord& word : std::span(words_.get(), (size / word_bits) + 1)) {
        word.rank = static_cast<std::uint32_t>(count_);
        count_ += std::popcount(word.bits);
    }
}

Selection Selection::of_mask(std::span<const std::uint8_t> mask, int threads) {
    return {std::ssize(mask), threads,
            [mask](std::int64_t edge) -> std::uint32_t { return mask[edge] != 0 ? 1 : 0; }};
}

std::optional<Selection> Selection::in_order(const spmm::RowIds& order) const {
    if (!are_below(order, size_, size_, threads_)) {
        return std::nullopt;
    }
    return with_ids(order, [&](const auto* edges) {
        Selection result(size_, threads_, [edges, words = words_.get()](std::int64_t entry) {
            const auto edge = static_cast<std::uint32_t>(edges[entry]);
            return (words[edge / word_bits].bits >> (edge % word_bits)) & 1U;
        });
        return result.count_ == count_ ? std::optional(std::move(result)) : std::nullopt;
    });
}

void Selection::filter(std::span<const IdColumn> columns, const Selection* listed) const {
    const auto copy = KEYREDUCE_OF_ISA(kernels(), copy_selected);
    const auto renumber = KEYREDUCE_OF_ISA(kernels(), write_ranks);
    const auto rank_at = [&](std::int64_t edge) {
        return edge == size_ ? count_ : words_[edge / word_bits].rank;
    };
    Chunks(size_, threads_).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        // The order is renumbered a block at a time, while that block is still in the cache.
        for (std::int64_t first = begin; first < end; first += 4 * block_edges) {
            const Range edges{first, std::min(first + (4 * block_edges), end)};
            const Range ranks{rank_at(edges.begin), rank_at(edges.end)};
            for (const IdColumn& column : columns) {
                copy(words_.get(), edges, ranks, column);
            }
            if (listed != nullptr) {
                const auto& [order, kept] = columns.front();
                renumber(listed->words_.get(), ranks, {{order.kind, kept}, kept}, false);
            }
        }
    });
}

bool Selection::rank_offsets(const spmm::RowIds& offsets, std::int64_t* ranks) const {
    if (!are_below(offsets, offsets.rows, size_ + 1, threads_)) {
        return false;
    }
    Chunks(offsets.rows, threads_).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        KEYREDUCE_OF_ISA(kernels(), write_ranks)(words_.get(), {begin, end}, {offsets, ranks},
                                                 true);
    });
    return true;
}

} // namespace keyreduce::detail::cpu
