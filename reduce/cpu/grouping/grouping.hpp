#pragma once

// Builds a mapping from keys, in linear time. `Key` is int32 or int64. No result depends on the
// number of threads.

#include <cstdint>
#include <optional>
#include <span>

#include "reduce/cpu/grouping/key_table.hpp"
#include "reduce/function_ref.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu {

enum class MappingPart : std::uint8_t { offsets, order, inverse };

struct GroupingOptions {
    /// Allocates one array of the mapping, with the given length. It is called at most once per
    /// array, on the calling thread. The memory must outlive the mapping.
    FunctionRef<std::int64_t*(MappingPart, std::int64_t)> allocate;
    /// Whether to leave out `order` and `inverse` when the rows already stand in group order.
    bool compact;
    int threads;
};

/// Makes one group for each distinct row of `table`. The groups are in ascending lexicographic
/// order of their signed keys.
template <class Key> Mapping group_keys(const KeyTable<Key>& table, const GroupingOptions& options);

/// Makes `groups` groups, with row `r` in group `index[r]`. Returns nothing if an index is out of
/// range.
template <class Key>
std::optional<Mapping> group_index(Column<Key> index, std::int64_t rows, std::int64_t groups,
                                   const GroupingOptions& options);

/// Writes the keys of each group of a mapping made from `table`, as a dense matrix.
template <class Key>
void gather_keys(const KeyTable<Key>& table, const Mapping& mapping, Key* out, int threads);

/// Sets `out[i] = inverse[row_index[i]]`, which turns the value row that a gradient row refers to
/// into an output row. The output rows must fit in `Key`. Returns false if a row index is out of
/// range.
template <class Key>
bool remap_rows(Column<Key> row_index, std::span<const std::int64_t> inverse, std::span<Key> out,
                int threads);

} // namespace keyreduce::detail::cpu
