#pragma once

// Builds the views of a graph. Both functions are stable, and write every column as int32.

#include <cstdint>
#include <span>

#include "reduce/mapping.hpp"
#include "spmm/views/columns.hpp"

namespace keyreduce::detail::cpu {

/// Returns how many low bits of a key `sort_edges` leaves to a second pass. With 0 there is none.
///
/// A counting sort fills one cache line per group and column at a time, and is slow once those no
/// longer stay in the second-level cache. That takes both many groups and many edges. A first pass
/// then makes at most a few hundred buckets, each of which fits in that cache for the second.
constexpr int second_pass_bits(std::int64_t edges, std::int64_t groups) {
    constexpr std::int64_t most_buckets = 512;
    constexpr std::int64_t cached_edges = 32768;
    // The low bits are kept as uint16.
    constexpr int most_bits = 16;
    if (groups <= most_buckets || edges <= cached_edges) {
        return 0;
    }
    const std::int64_t buckets = lesser(ceil_div(edges, cached_edges / 2), most_buckets);
    int bits = 0;
    while (bits < most_bits && (groups - 1) >> bits >= buckets) {
        ++bits;
    }
    return bits;
}

/// Sorts the `columns` of `edges` edges by `keys`, and writes the `keys.rows + 1` `offsets`. The
/// keys must be an array of ids that are known to lie in `[0, keys.rows)`.
void sort_edges(const spmm::RowIds& keys, std::int64_t edges, std::span<const IdColumn> columns,
                std::int64_t* offsets, int threads);

/// Cuts a `view` into `count` partitions, by the range in which the other end of each edge lies.
/// `others` and the `columns` are in the order of the view. It writes `count * view.groups + 1`
/// `offsets`. The offsets of the view must be valid, and `others` must lie in `[0, others.rows)`.
void partition_edges(const Mapping& view, const spmm::RowIds& others, std::int64_t count,
                     std::span<const IdColumn> columns, std::int64_t* offsets, int threads);

/// Copies a column of `edges` ids as they stand. `narrows` says whether int64 becomes int32.
void copy_edges(const IdColumn& column, std::int64_t edges, bool narrows, int threads);

} // namespace keyreduce::detail::cpu
