#include <array>
#include <limits>
#include <map>

#include "reduce/cpu/grouping/grouping.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

/// Memory for a mapping, filled with a value that no right answer holds.
struct Parts {
    mutable std::map<cpu::MappingPart, Integers> parts;

    std::int64_t* operator()(cpu::MappingPart part, std::int64_t length) const {
        return parts.emplace(part, Integers(length, -99)).first->second.data();
    }

    void require_equal(const OwnedMapping& expected, bool compact) const {
        REQUIRE((parts[cpu::MappingPart::offsets] == expected.offsets));
        if (compact && std::ranges::is_sorted(expected.inverse)) {
            REQUIRE(parts.size() == 1);
        } else {
            REQUIRE((parts[cpu::MappingPart::order] == expected.order));
            REQUIRE((parts[cpu::MappingPart::inverse] == expected.inverse));
        }
    }
};

/// Makes key columns with repeated rows. The range of a column varies from a single value to the
/// whole type.
template <class Key>
std::vector<std::vector<Key>> random_rows(Random& random, std::int64_t rows, std::int64_t width) {
    using Limits = std::numeric_limits<Key>;
    std::vector<std::vector<Key>> pool(random.between(1, rows + 1));
    for (std::int64_t column = 0; column < width; ++column) {
        const std::int64_t bits = std::array{0, 1, 5, 12, 29, Limits::digits}[random.between(0, 5)];
        const std::int64_t most = Limits::max() >> (Limits::digits - bits);
        for (auto& row : pool) {
            row.push_back(static_cast<Key>(random.between(bits == 0 ? 0 : -most - 1, most)));
        }
    }
    std::vector<std::vector<Key>> result;
    for (const std::int64_t pick : random.many(rows, 0, std::ssize(pool) - 1)) {
        result.push_back(pool[pick]);
    }
    return result;
}

template <class Key> void check_grouping(std::uint64_t seed, std::int64_t rows) {
    Random random(seed);
    const std::int64_t width = random.between(0, 4);
    auto table = random_rows<Key>(random, rows, width);
    // The rows are sorted by no column, by some leading columns, or by all columns.
    const std::int64_t leading = random.between(0, width);
    std::ranges::stable_sort(table, [&](const auto& a, const auto& b) {
        return std::lexicographical_compare(a.begin(), a.begin() + leading, b.begin(),
                                            b.begin() + leading);
    });

    std::map<std::vector<Key>, std::int64_t> ranks;
    std::vector<Key> flat;
    for (const auto& row : table) {
        ranks[row] = 0;
        flat.insert(flat.end(), row.begin(), row.end());
    }
    std::vector<Key> expected_keys;
    std::int64_t groups = 0;
    for (auto& [row, rank] : ranks) {
        rank = groups++;
        expected_keys.insert(expected_keys.end(), row.begin(), row.end());
    }
    Integers index;
    for (const auto& row : table) {
        index.push_back(ranks[row]);
    }
    const OwnedMapping expected(index, groups);

    std::vector<cpu::Column<Key>> columns;
    for (std::int64_t column = 0; column < width; ++column) {
        columns.push_back({rows == 0 ? nullptr : flat.data() + column, width});
    }
    for (const int threads : {1, 3}) {
        CAPTURE(seed, rows, width, leading, threads);
        const bool compact = threads == 1;
        const Parts parts;
        const Mapping mapping = cpu::group_keys<Key>({rows, columns}, {parts, compact, threads});
        parts.require_equal(expected, compact);
        std::vector<Key> keys(expected_keys.size());
        cpu::gather_keys<Key>({rows, columns}, mapping, keys.data(), threads);
        REQUIRE((keys == expected_keys));
    }
}

} // namespace

TEST_CASE("grouping equals an ordered map") {
    for (std::uint64_t seed = 0; seed < 330; ++seed) {
        const auto rows = static_cast<std::int64_t>(seed < 300 ? seed : 50000 + seed);
        (seed % 2 == 0 ? check_grouping<std::int32_t> : check_grouping<std::int64_t>)(seed, rows);
    }
}

TEST_CASE("an index makes its groups, empty ones included") {
    const std::int64_t rows = GENERATE(0, 1, 7, 60000);
    const std::int64_t groups = GENERATE(1, 6, 100000);
    const bool sorted = GENERATE(false, true);
    const bool compact = GENERATE(false, true);
    Integers index = Random(4).many(rows, 0, groups - 1);
    if (sorted) {
        std::ranges::sort(index);
    }
    const Parts parts;
    REQUIRE(cpu::group_index<std::int64_t>({index.data(), 1}, rows, groups, {parts, compact, 3}));
    parts.require_equal({index, groups}, compact);
}

TEST_CASE("an index out of range makes no mapping") {
    const Integers index = GENERATE(Integers{-1, 0, 1}, Integers{0, 1, 3}, Integers{1, 3, 0},
                                    Integers{2, 0, std::numeric_limits<std::int64_t>::min()});
    const Parts parts;
    CHECK_FALSE(cpu::group_index<std::int64_t>({index.data(), 1}, 3, 3, {parts, true, 1}));
}

TEST_CASE("gradient rows are remapped to output rows") {
    const Integers inverse{2, 0, 1};
    std::vector<std::int32_t> out(2);
    const auto remap = [&](std::int32_t last) {
        const std::array<std::int32_t, 4> table{0, 9, last, 9};
        return cpu::remap_rows<std::int32_t>({table.data(), 2}, inverse, out, 1);
    };
    REQUIRE(remap(2));
    CHECK(out == std::vector<std::int32_t>{2, 1});
    CHECK_FALSE(remap(3));
    CHECK_FALSE(remap(-1));
}

} // namespace keyreduce::detail::testing
