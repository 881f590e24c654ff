#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "spmm/views/selection_loops.hpp"

namespace keyreduce::detail::cpu {

/// A subset of a list of edges, as a bit set with ranks. The *rank* of an edge is the number of
/// selected edges before it, which is its position in the subgraph. Two bits per edge stay in the
/// cache, where the random reads of an array of positions would not.
class Selection {
public:
    /// Selects the edges whose byte in `mask` is not 0.
    static Selection of_mask(std::span<const std::uint8_t> mask, int threads);

    /// Returns the same subset for the edges in another `order`. It returns nothing if that order
    /// names an edge that does not exist, or a different number of selected ones.
    std::optional<Selection> in_order(const spmm::RowIds& order) const;

    std::int64_t count() const { return count_; }

    /// Copies the selected edges of `columns`, each in the type that it has. If `listed` is given,
    /// this selection must be `listed->in_order(columns[0].from)`. That order then gets the ranks
    /// that its edges have in `listed`.
    void filter(std::span<const IdColumn> columns, const Selection* listed = nullptr) const;

    /// Writes the rank of each of the `offsets.rows` offsets. It returns false if one lies beyond
    /// the end of the list.
    bool rank_offsets(const spmm::RowIds& offsets, std::int64_t* ranks) const;

private:
    /// Selects the edges for which `is_selected(edge)` is 1 instead of 0.
    template <class IsSelected> Selection(std::int64_t size, int threads, IsSelected is_selected);

    std::int64_t size_;
    std::int64_t count_ = 0;
    int threads_;
    std::unique_ptr<RankedWord[]> words_;
};

} // namespace keyreduce::detail::cpu
