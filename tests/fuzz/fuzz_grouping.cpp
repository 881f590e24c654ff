// Any key table must be grouped as an ordered map groups it. Any index must be grouped as counting
// its values would group it, or be refused if it is out of range.

#include <map>

#include "reduce/cpu/grouping/grouping.hpp"
#include "tests/fuzz/bytes.hpp"

namespace keyreduce::fuzz {
namespace {

using namespace detail;

/// Requires that `mapping` puts row `r` in group `expected[r]`, and each group's rows in order.
void check_mapping(const Mapping& mapping, const Integers& expected) {
    const Integers offsets(mapping.offsets, mapping.offsets + mapping.groups + 1);
    require(divides(offsets, std::ssize(expected)), "the offsets divide the rows");
    const Integers groups = expanded(offsets);
    for (std::int64_t entry = 0; entry < mapping.rows; ++entry) {
        const std::int64_t row = mapping.row(entry);
        require(expected.at(row) == groups[entry], "a row is in its group");
        require(mapping.inverse == nullptr || mapping.inverse[row] == groups[entry],
                "the inverse undoes the order");
        require(entry == offsets[groups[entry]] || mapping.row(entry - 1) < row, "rows ascend");
    }
}

template <class Key> void group(Bytes& bytes) {
    const std::int64_t columns = 1 + bytes.below(4);
    const std::int64_t bound = bytes.below(40);
    // Some inputs get enough rows to keep several threads busy.
    const std::int64_t copies = bytes.below(256) == 77 ? 5000 : 1 + bytes.below(20);
    const bool sorted = bytes.flag();
    const bool compact = bytes.flag();
    const auto shift = static_cast<unsigned>(bytes.below(64));
    std::vector<Integers> distinct(bytes.below(24));
    for (Integers& row : distinct) {
        row = bytes.ids(columns, bound);
        row.back() = static_cast<std::int64_t>(static_cast<std::uint64_t>(row.back()) << shift);
        std::ranges::transform(row, row.begin(), [](auto key) { return static_cast<Key>(key); });
    }
    if (sorted) {
        std::ranges::sort(distinct, {}, [](const Integers& row) { return row.front(); });
    }
    std::map<Integers, std::int64_t> ranks;
    for (const Integers& row : distinct) {
        ranks[row] = 0;
    }
    std::vector<Key> sorted_keys;
    for (std::int64_t next = 0; auto& [row, rank] : ranks) {
        rank = next++;
        sorted_keys.insert(sorted_keys.end(), row.begin(), row.end());
    }
    std::vector<Key> keys;
    Integers expected;
    Integers index;
    for (const Integers& row : distinct) {
        expected.insert(expected.end(), copies, ranks[row]);
        index.insert(index.end(), copies, row.front());
        for (std::int64_t copy = 0; copy < copies; ++copy) {
            keys.insert(keys.end(), row.begin(), row.end());
        }
    }

    std::vector<Integers> parts(3);
    const auto allocate = [&](cpu::MappingPart part, std::int64_t length) {
        return (parts[static_cast<int>(part)] = Integers(length, -1)).data();
    };
    const cpu::GroupingOptions options{allocate, compact, 3};
    std::vector<cpu::Column<Key>> views;
    for (std::int64_t column = 0; column < columns; ++column) {
        views.push_back({keys.empty() ? nullptr : keys.data() + column, columns});
    }
    const cpu::KeyTable<Key> table{std::ssize(expected), views};
    const Mapping mapping = cpu::group_keys(table, options);
    require(mapping.groups == std::ssize(ranks), "there is a group per distinct row");
    check_mapping(mapping, expected);
    std::vector<Key> gathered(sorted_keys.size());
    cpu::gather_keys(table, mapping, gathered.data(), options.threads);
    require(gathered == sorted_keys, "the keys come out sorted");

    const auto indexed = cpu::group_index(views.front(), table.rows, bound, options);
    require(indexed.has_value() == all_below(index, bound), "just a bad index is refused");
    if (indexed) {
        check_mapping(*indexed, index);
    }
    std::vector<Key> remapped(index.size());
    require(cpu::remap_rows<Key>(views.front(), Integers(bound), remapped, options.threads) ==
                indexed.has_value(),
            "just a bad row index is refused");
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    Bytes bytes(data, size);
    bytes.flag() ? group<std::int32_t>(bytes) : group<std::int64_t>(bytes);
    return 0;
}

} // namespace keyreduce::fuzz
