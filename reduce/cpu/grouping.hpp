#pragma once

// From keys to a mapping, in linear time. `Key` is int32 or int64. No result depends on `threads`.

#include <cstdint>
#include <optional>
#include <span>

#include "reduce/cpu/key_table.hpp"
#include "reduce/function_ref.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu {

enum class MappingPart : std::uint8_t { offsets, order, inverse };

struct GroupingOptions {
    /// Provides the memory of one part, of the given length. It is asked once per part at most,
    /// on the calling thread, and the memory must outlive the mapping.
    FunctionRef<std::int64_t*(MappingPart, std::int64_t)> allocate;
    /// Whether to leave out `order` and `inverse` when the rows already stand in group order.
    bool compact;
    int threads;
};

/// One group per distinct row of `table`, in ascending signed lexicographic order.
template <class Key> Mapping group_keys(const KeyTable<Key>& table, const GroupingOptions& options);

/// `groups` groups, with row `r` in group `index[r]`. Nothing if an index is out of range.
template <class Key>
std::optional<Mapping> group_index(Column<Key> index, std::int64_t rows, std::int64_t groups,
                                   const GroupingOptions& options);

/// Writes the keys of each group of a mapping made from `table`, as a dense matrix.
template <class Key>
void gather_keys(const KeyTable<Key>& table, const Mapping& mapping, Key* out, int threads);

/// Sets `out[i] = inverse[row_index[i]]`: from the value row of each gradient row to its output
/// row, which must fit in `Key`. Returns false if a row index is out of range.
template <class Key>
bool remap_rows(Column<Key> row_index, std::span<const std::int64_t> inverse, std::span<Key> out,
                int threads);

} // namespace keyreduce::detail::cpu
