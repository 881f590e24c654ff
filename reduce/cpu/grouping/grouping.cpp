// Grouping takes linear time, by the first of these methods that applies:
//
//   1. One scan notices keys that are sorted already. Their mapping may be compact.
//   2. Otherwise the key columns are packed into one integer code, in which each column takes as
//   many
//      bits as its range needs. If the codes can take at most twice as many values as there are
//      rows, one counting sort orders them.
//   3. Gradient keys have longer codes, but are usually sorted by all columns but the last. Two or
//      more such columns are replaced by the number of their run, and grouping starts again.
//   4. All other codes get a radix sort.

#include "reduce/cpu/grouping/grouping.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "reduce/cpu/grouping/counting_sort.hpp"
#include "reduce/cpu/grouping/key_codes.hpp"
#include "reduce/cpu/grouping/runs.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// The `order` and `inverse` of a mapping under construction. The sorts also use them as work
/// space.
struct Links {
    std::int64_t* order;
    std::int64_t* inverse;

    Links(std::int64_t rows, const GroupingOptions& options)
        : order(options.allocate(MappingPart::order, rows)),
          inverse(options.allocate(MappingPart::inverse, rows)) {}
};

std::uint64_t* as_unsigned(std::int64_t* data) { return reinterpret_cast<std::uint64_t*>(data); }

int bits_of(std::int64_t count) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
}

bool is_outside(std::int64_t index, std::int64_t bound) {
    return static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(bound);
}

template <class Key>
Step step_between(std::span<const Column<Key>> columns, std::int64_t before, std::int64_t row) {
    for (const Column<Key>& column : columns) {
        if (column[before] != column[row]) {
            return Step::between(column[before], column[row]);
        }
    }
    return {};
}

/// Returns 0 exactly if the `Runs::stretch` keys from `row` on all equal the key before them.
template <class Key> Key changes_from(Column<Key> column, std::int64_t row, std::int64_t rows) {
    constexpr std::int64_t ahead = 512;
    const Key* const later =
        column.data + (lesser(row + ahead, rows - Runs::stretch) * column.stride);
    Key changes = 0;
    for (std::int64_t i = 0; i < Runs::stretch; ++i) {
        if (i % 4 == 0) {
            prefetch_line(later + (i * column.stride));
        }
        changes |= column[row + i] ^ column[row - 1];
    }
    return changes;
}

template <class Key> Runs runs_of(const KeyTable<Key>& table, int threads) {
    const auto flat = [table](std::int64_t row) {
        return std::ranges::all_of(table.columns, [&](Column<Key> column) {
            return changes_from(column, row, table.rows) == 0;
        });
    };
    if (table.columns.size() == 1) {
        return {table.rows, threads,
                [column = table.columns.front()](std::int64_t row) {
                    return Step::between(column[row - 1], column[row]);
                },
                flat};
    }
    return {
        table.rows, threads,
        [columns = table.columns](std::int64_t row) { return step_between(columns, row - 1, row); },
        flat};
}

Mapping offsets_of(const Runs& runs, std::int64_t rows, const GroupingOptions& options) {
    std::int64_t* const offsets = options.allocate(MappingPart::offsets, runs.count() + 1);
    runs.write_offsets(offsets);
    return {rows, runs.count(), offsets};
}

Mapping linked(Mapping mapping, const Links& links) {
    mapping.order = links.order;
    mapping.inverse = links.inverse;
    return mapping;
}

/// Completes the mapping of rows that already stand in group order.
template <class GroupOf>
Mapping in_order(const Mapping& mapping, const Runs& runs, const GroupingOptions& options,
                 GroupOf group_of) {
    if (options.compact) {
        return mapping;
    }
    const Links links(mapping.rows, options);
    runs.each_item([links, group_of](std::int64_t row, std::int64_t run) {
        links.order[row] = row;
        links.inverse[row] = group_of(row, run);
    });
    return linked(mapping, links);
}

/// Groups keys whose codes have few bits, with one counting sort. The occupied buckets become the
/// groups.
template <class Key>
Mapping group_by_counting(const KeyCodes<Key>& codes, std::int64_t rows,
                          const GroupingOptions& options) {
    const Links links(rows, options);
    Chunks(rows, options.threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        codes.read(0, codes.bits(), begin, end, std::identity{}, as_unsigned(links.inverse));
    });
    const std::int64_t buckets = std::int64_t{1} << codes.bits();
    CountingSort sort(rows, buckets, options.threads,
                      [code = links.inverse](std::int64_t row) { return code[row]; });

    // Until the rows are scattered into it, `order` holds the start of each group.
    const auto group_of = std::make_unique_for_overwrite<std::int64_t[]>(buckets);
    std::int64_t groups = 0;
    sort.place([&](std::int64_t bucket, std::int64_t begin, std::int64_t end) {
        group_of[bucket] = groups;
        if (begin != end) {
            links.order[groups++] = begin;
        }
    });
    std::int64_t* const offsets = options.allocate(MappingPart::offsets, groups + 1);
    std::copy_n(links.order, groups, offsets);
    offsets[groups] = rows;

    sort.scatter(links.order, [inverse = links.inverse,
                               group = group_of.get()](std::int64_t row, std::int64_t bucket) {
        inverse[row] = group[bucket];
        return row;
    });
    return linked({rows, groups, offsets}, links);
}

/// Sorts `items` stably by their bits `[low, low + count)`. The two buffers may trade places.
void radix_sort(std::uint64_t*& items, std::uint64_t*& spare, std::int64_t size, int low, int count,
                int threads) {
    const int digit_bits = ceil_div(count, ceil_div(count, tuning::max_digit_bits));
    const std::uint64_t mask = (std::uint64_t{1} << digit_bits) - 1;
    for (int shift = low; shift < low + count; shift += digit_bits) {
        CountingSort sort(
            size, static_cast<std::int64_t>(mask + 1), threads,
            [from = items, shift, mask](std::int64_t i) { return (from[i] >> shift) & mask; });
        sort.place([](std::int64_t, std::int64_t, std::int64_t) {});
        sort.scatter(spare, [from = items](std::int64_t i, std::uint64_t) { return from[i]; });
        std::swap(items, spare);
    }
}

/// Groups keys whose codes have any length, with a radix sort. Each 64-bit item holds a row number
/// in its low bits, and as much of the row's code as fits in its high bits. A longer code takes
/// several rounds, starting with its least significant bits.
template <class Key>
Mapping group_by_radix(const KeyTable<Key>& table, const KeyCodes<Key>& codes,
                       const GroupingOptions& options) {
    const Links links(table.rows, options);
    const int row_bits = bits_of(table.rows);
    const int word_bits = 64 - row_bits;
    const auto row_of = [row_bits](std::uint64_t item) {
        return static_cast<std::int64_t>(item & ((std::uint64_t{1} << row_bits) - 1));
    };
    const Chunks chunks(table.rows, options.threads);
    std::uint64_t* items = as_unsigned(links.order);
    std::uint64_t* spare = as_unsigned(links.inverse);

    for (int low = 0; low < codes.bits(); low += word_bits) {
        const int count = std::min(word_bits, codes.bits() - low);
        chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
            const auto row_at = [row_of, low, from = items](std::int64_t i) {
                return low == 0 ? i : row_of(from[i]);
            };
            codes.read(low, count, begin, end, row_at, spare);
            for (std::int64_t i = begin; i < end; ++i) {
                spare[i] = (spare[i] << row_bits) | static_cast<std::uint64_t>(row_at(i));
            }
        });
        std::swap(items, spare);
        radix_sort(items, spare, table.rows, row_bits, count, options.threads);
    }

    const Runs runs(
        table.rows, options.threads,
        [=, whole = codes.bits() <= word_bits, columns = table.columns](std::int64_t i) {
            const Step top = Step::between(items[i - 1] >> row_bits, items[i] >> row_bits);
            return whole || top.differs
                       ? top
                       : step_between(columns, row_of(items[i - 1]), row_of(items[i]));
        });
    // The order is extracted before the inverse is written, because the items may lie in the memory
    // of the inverse.
    chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        std::transform(items + begin, items + end, links.order + begin, row_of);
    });
    runs.each_item([links](std::int64_t entry, std::int64_t group) {
        links.inverse[links.order[entry]] = group;
    });
    return linked(offsets_of(runs, table.rows, options), links);
}

} // namespace

template <class Key>
Mapping group_keys(const KeyTable<Key>& table, const GroupingOptions& options) {
    if (const Runs runs = runs_of(table, options.threads); runs.ascending()) {
        return in_order(offsets_of(runs, table.rows, options), runs, options,
                        [](std::int64_t, std::int64_t run) { return run; });
    }
    const KeyCodes<Key> codes(table, options.threads);
    if (codes.bits() <= bits_of(table.rows)) {
        return group_by_counting(codes, table.rows, options);
    }
    // Gradient keys are usually sorted by all columns but the last. The number of a row's run can
    // then replace those columns, and needs far fewer bits.
    if (const std::size_t count = table.columns.size();
        count > 2 && std::in_range<Key>(table.rows)) {
        const Runs runs =
            runs_of<Key>({table.rows, table.columns.first(count - 1)}, options.threads);
        if (runs.ascending()) {
            const auto run_of = std::make_unique_for_overwrite<Key[]>(table.rows);
            runs.each_item([out = run_of.get()](std::int64_t row, std::int64_t run) {
                out[row] = static_cast<Key>(run);
            });
            const Column<Key> columns[] = {{run_of.get(), 1}, table.columns.back()};
            return group_keys<Key>({table.rows, columns}, options);
        }
    }
    return group_by_radix(table, codes, options);
}

template <class Key>
std::optional<Mapping> group_index(Column<Key> index, std::int64_t rows, std::int64_t groups,
                                   const GroupingOptions& options) {
    std::int64_t* const offsets = options.allocate(MappingPart::offsets, groups + 1);
    const Mapping mapping{rows, groups, offsets};

    if (const Runs runs = runs_of<Key>({rows, {&index, 1}}, options.threads); runs.ascending()) {
        if (rows > 0 && (index[0] < 0 || index[rows - 1] >= groups)) {
            return std::nullopt;
        }
        // Turn the starts of the runs into the offsets of all groups, including the empty ones.
        // Working from the back makes that safe in place, because the group of run `r` is at least
        // `r`.
        runs.write_offsets(offsets);
        std::int64_t end = groups + 1;
        for (std::int64_t run = runs.count(); run >= 0 && end > run + 1; --run) {
            const std::int64_t start = offsets[run];
            const std::int64_t begin = run == 0 ? 0 : std::int64_t{index[start - 1]} + 1;
            std::fill(offsets + begin, offsets + end, start);
            end = begin;
        }
        return in_order(mapping, runs, options,
                        [index](std::int64_t row, std::int64_t) { return index[row]; });
    }

    const Links links(rows, options);
    std::atomic<bool> valid = true;
    Chunks(rows, options.threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row) {
            const std::int64_t group = index[row];
            if (is_outside(group, groups)) {
                valid = false;
                return;
            }
            links.inverse[row] = group;
        }
    });
    if (!valid) {
        return std::nullopt;
    }
    CountingSort sort(rows, groups, options.threads,
                      [group = links.inverse](std::int64_t row) { return group[row]; });
    sort.place(
        [&](std::int64_t group, std::int64_t begin, std::int64_t) { offsets[group] = begin; });
    offsets[groups] = rows;
    sort.scatter(links.order, [](std::int64_t row, std::int64_t) { return row; });
    return linked(mapping, links);
}

template <class Key>
void gather_keys(const KeyTable<Key>& table, const Mapping& mapping, Key* out, int threads) {
    const Chunks chunks(mapping.groups, threads, tuning::min_key_task_groups);
    chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        Key* next = out + (begin * std::ssize(table.columns));
        for (std::int64_t group = begin; group < end; ++group) {
            const std::int64_t row = mapping.row(mapping.offsets[group]);
            for (const Column<Key>& column : table.columns) {
                *next++ = column[row];
            }
        }
    });
}

template <class Key>
bool remap_rows(Column<Key> row_index, std::span<const std::int64_t> inverse, std::span<Key> out,
                int threads) {
    std::atomic<bool> valid = true;
    Chunks(std::ssize(out), threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) {
            const std::int64_t row = row_index[i];
            if (is_outside(row, std::ssize(inverse))) {
                valid = false;
                return;
            }
            out[i] = static_cast<Key>(inverse[row]);
        }
    });
    return valid;
}

#define KEYREDUCE_INSTANTIATE(Key)                                                                 \
    template Mapping group_keys(const KeyTable<Key>&, const GroupingOptions&);                     \
    template std::optional<Mapping> group_index(Column<Key>, std::int64_t, std::int64_t,           \
                                                const GroupingOptions&);                           \
    template void gather_keys(const KeyTable<Key>&, const Mapping&, std::type_identity_t<Key>*,    \
                              int);                                                                \
    template bool remap_rows(Column<Key>, std::span<const std::int64_t>, std::span<Key>, int)

KEYREDUCE_INSTANTIATE(std::int32_t);
KEYREDUCE_INSTANTIATE(std::int64_t);

} // namespace keyreduce::detail::cpu
