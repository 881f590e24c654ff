#include "spmm/views/sorting.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "reduce/cpu/grouping/counting_sort.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {
namespace {

using spmm::RowIds;
using Places = std::span<const std::int32_t>;

/// Sets `to[places[i]] = value(i)`, for places that advance in many separate runs.
template <class T, class Value> void store_at(Places places, T* to, Value value) {
    for (std::size_t i = 0; i < places.size(); ++i) {
        // The processor cannot follow so many runs, so each asks for its own next cache line. The
        // address may lie beyond the array, and is therefore computed as an integer.
        const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(to + places[i]) + 64;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<void*>(ahead), 1);
        to[places[i]] = static_cast<T>(value(i));
    }
}

/// Moves the edges from `first` on to their `places`, in every column.
void move_edges(std::int64_t first, Places places, std::span<const IdColumn> columns) {
    for (const IdColumn& column : columns) {
        auto* const to = static_cast<std::int32_t*>(column.to);
        if (column.from.kind == RowIds::Kind::entry) {
            store_at(places, to, [first](std::size_t i) { return first + i; });
        } else {
            with_ids(column.from, [&](const auto* from) {
                store_at(places, to, [from = from + first](std::size_t i) { return from[i]; });
            });
        }
    }
}

/// The second pass of the sort, which orders one bucket at a time where it stands.
class BucketSort {
public:
    /// Sorts the `edges` of a bucket by `keys`, and writes the offset of each of its groups.
    void run(Range edges, const std::uint16_t* keys, std::span<const IdColumn> columns,
             std::span<std::int64_t> offsets) {
        next_.assign(offsets.size(), 0);
        places_.resize(edges.size());
        keys += edges.begin;
        for (std::int64_t i = 0; i < edges.size(); ++i) {
            places_[i] = next_[keys[i]]++;
        }
        auto position = static_cast<std::int32_t>(edges.begin);
        for (std::size_t group = 0; group < offsets.size(); ++group) {
            offsets[group] = position;
            position += std::exchange(next_[group], position);
        }
        for (std::int64_t i = 0; i < edges.size(); ++i) {
            places_[i] += next_[keys[i]];
        }
        for (const IdColumn& column : columns) {
            auto* const ids = static_cast<std::int32_t*>(column.to);
            unsorted_.assign(ids + edges.begin, ids + edges.end);
            for (std::int64_t i = 0; i < edges.size(); ++i) {
                ids[places_[i]] = unsorted_[i];
            }
        }
    }

private:
    std::vector<std::int32_t> next_;
    std::vector<std::int32_t> places_;
    std::vector<std::int32_t> unsorted_;
};

template <class Key>
void sort_by(const Key* keys, std::int64_t groups, std::int64_t edges,
             std::span<const IdColumn> columns, std::int64_t* offsets, int threads) {
    const int bits = second_pass_bits(edges, groups);
    const std::int64_t per_bucket = std::int64_t{1} << bits;
    const std::int64_t buckets = ceil_div(groups, per_bucket);
    CountingSort sort(edges, buckets, threads,
                      [keys, bits](std::int64_t edge) { return keys[edge] >> bits; });
    offsets[groups] = edges;
    sort.place([offsets, bits](std::int64_t bucket, std::int64_t begin, std::int64_t) {
        offsets[bucket << bits] = begin;
    });
    if (bits == 0) {
        sort.template each_block<block_edges>(
            [&](std::int64_t first, Places places) { move_edges(first, places, columns); });
        return;
    }

    const auto low_bits = std::make_unique_for_overwrite<std::uint16_t[]>(edges);
    advise_huge_pages(low_bits.get(), edges * sizeof(std::uint16_t));
    sort.template each_block<block_edges>([&](std::int64_t first, Places places) {
        move_edges(first, places, columns);
        store_at(places, low_bits.get(), [from = keys + first, per_bucket](std::size_t i) {
            return from[i] & (per_bucket - 1);
        });
    });
    std::vector<std::int64_t> starts(buckets + 1, edges);
    for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
        starts[bucket] = offsets[bucket << bits];
    }
    // A task takes several buckets, which share its memory.
    const std::int64_t tasks = std::min<std::int64_t>(buckets, 4 * std::int64_t{threads});
    parallel_tasks(tasks, threads, [&](std::int64_t task) {
        BucketSort second;
        for (auto bucket = buckets * task / tasks; bucket < buckets * (task + 1) / tasks;
             ++bucket) {
            const std::int64_t first = bucket << bits;
            second.run({starts[bucket], starts[bucket + 1]}, low_bits.get(), columns,
                       std::span(offsets + first, std::min(per_bucket, groups - first)));
        }
    });
}

template <class Id>
void partition_by(const Mapping& view, const Id* others, std::int64_t length, std::int64_t count,
                  std::span<const IdColumn> columns, std::int64_t* offsets, int threads) {
    // This is id / length without a division. The half keeps the product at least 2^-32 from any
    // integer, which is far more than its rounding error.
    const auto partition_of = [others,
                               scale = 1 / static_cast<double>(length)](std::int64_t entry) {
        return static_cast<int>((static_cast<std::int32_t>(others[entry]) + 0.5) * scale);
    };
    const std::int64_t nodes = view.groups;
    const Chunks chunks(nodes, threads,
                        ceil_div(nodes, ceil_div(view.rows, Chunks::default_grain)));
    // For each chunk and partition: first the number of edges, and then the place of the next one.
    std::vector<std::array<std::int32_t, spmm::max_partitions>> cursors(chunks.count());
    chunks.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
        for (auto first = view.offsets[begin]; first < view.offsets[end]; first += block_edges) {
            const Id* const last = others + std::min(first + block_edges, view.offsets[end]);
            // Comparisons are vectorised, and a counter for each edge would not be.
            auto left = static_cast<std::int32_t>(last - (others + first));
            for (std::int64_t partition = 0; left > 0; ++partition) {
                const auto bound =
                    static_cast<Id>(std::min<std::int64_t>((partition + 1) * length, INT32_MAX));
                std::int32_t beyond = 0;
                for (const Id* other = others + first; other < last; ++other) {
                    beyond += *other >= bound ? 1 : 0;
                }
                cursors[chunk][partition] += left - beyond;
                left = beyond;
            }
        }
    });
    std::int32_t place = 0;
    for (std::int64_t partition = 0; partition < count; ++partition) {
        for (auto& next : cursors) {
            place += std::exchange(next[partition], place);
        }
    }
    offsets[count * nodes] = place;
    chunks.each([&](std::int64_t chunk, std::int64_t node, std::int64_t end) {
        auto next = cursors[chunk];
        const auto start = [&](std::int64_t group) {
            for (std::int64_t partition = 0; partition < count; ++partition) {
                offsets[(partition * nodes) + group] = next[partition];
            }
        };
        std::int32_t places[block_edges];
        for (auto first = view.offsets[node]; first < view.offsets[end]; first += block_edges) {
            const std::int64_t size = std::min(block_edges, view.offsets[end] - first);
            // A loop of its own is vectorised, and lets the next one know its addresses early.
            for (std::int64_t i = 0; i < size; ++i) {
                places[i] = partition_of(first + i);
            }
            for (std::int64_t i = 0; i < size;) {
                for (; view.offsets[node] == first + i; ++node) {
                    start(node);
                }
                for (const std::int64_t last = std::min(view.offsets[node] - first, size); i < last;
                     ++i) {
                    places[i] = next[places[i]]++;
                }
            }
            move_edges(first, Places(places, size), columns);
        }
        for (; node < end; ++node) {
            start(node);
        }
    });
}

} // namespace

void sort_edges(const RowIds& keys, std::int64_t edges, std::span<const IdColumn> columns,
                std::int64_t* offsets, int threads) {
    with_ids(keys,
             [&](const auto* ids) { sort_by(ids, keys.rows, edges, columns, offsets, threads); });
}

void partition_edges(const Mapping& view, const RowIds& others, std::int64_t count,
                     std::span<const IdColumn> columns, std::int64_t* offsets, int threads) {
    with_ids(others, [&](const auto* ids) {
        partition_by(view, ids, ceil_div(others.rows, count), count, columns, offsets, threads);
    });
}

void copy_edges(const IdColumn& column, std::int64_t edges, bool narrows, int threads) {
    Chunks(edges, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        with_ids(column.from, [&]<class Id>(const Id* from) {
            if (narrows) {
                std::copy(from + begin, from + end, static_cast<std::int32_t*>(column.to) + begin);
            } else {
                std::copy(from + begin, from + end, static_cast<Id*>(column.to) + begin);
            }
        });
    });
}

} // namespace keyreduce::detail::cpu
