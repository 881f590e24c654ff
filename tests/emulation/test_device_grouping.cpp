// The kernel that groups rows, beside a stable sort. The barriers of its grid count its passes.

#include <map>
#include <stdexcept>

#include "reduce/cuda/grouping.hpp"
#include "tests/catch.hpp"
#include "tests/emulation/emulator.hpp"
#include "tests/emulation/scratch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

/// Runs a grouping that must take one launch, and returns the passes of its sort. Each pass has two
/// barriers, and the rest of the kernel has `other_barriers`.
template <class Group> std::int64_t sort_passes(std::int64_t other_barriers, Group group) {
    const emulation::Counts before = emulation::counts();
    group();
    const emulation::Counts after = emulation::counts();
    CHECK(after.launches - before.launches == 1);
    return (after.grid_barriers - before.grid_barriers - other_barriers) / 2;
}

/// Checks the grouping of an index, and returns the passes of its sort.
std::int64_t check_index(const Integers& index, std::int64_t groups) {
    Integers offsets(groups + 1, -1);
    Integers order(index.size(), -1);
    Integers inverse(index.size(), -1);
    const std::int64_t passes = sort_passes(2, [&] {
        cuda::group_index({index.data(), false, std::ssize(index), 1, 1, 1}, groups,
                          {offsets.data(), order.data(), inverse.data()}, nullptr, Scratch());
    });
    const OwnedMapping expected(index, groups);
    CHECK((offsets == expected.offsets && order == expected.order && inverse == index));
    return passes;
}

/// Checks the grouping of a dense table, and returns the passes of its sort.
std::int64_t check_keys(const Integers& table, std::int64_t columns) {
    const std::int64_t rows = std::ssize(table) / columns;
    const auto key_of = [&](std::int64_t row) {
        return Integers(table.begin() + (row * columns), table.begin() + ((row + 1) * columns));
    };
    std::map<Integers, std::int64_t> numbers;
    for (std::int64_t row = 0; row < rows; ++row) {
        numbers[key_of(row)] = 0;
    }
    Integers expected_keys;
    for (auto& [key, number] : numbers) {
        number = std::ssize(expected_keys) / columns;
        expected_keys.insert(expected_keys.end(), key.begin(), key.end());
    }
    Integers index(rows);
    for (std::int64_t row = 0; row < rows; ++row) {
        index[row] = numbers[key_of(row)];
    }

    const cuda::KeyColumns keys{table.data(), false, rows, columns, columns, 1};
    Integers starts(rows, -1);
    Integers order(rows, -1);
    Integers inverse(rows, -1);
    const cuda::GroupingArrays found{starts.data(), order.data(), inverse.data()};
    cuda::GroupingSummary summary{-1, -1, -1};
    const std::int64_t passes =
        sort_passes(3, [&] { cuda::group_keys(keys, found, &summary, nullptr, Scratch()); });
    REQUIRE(summary.groups == std::ssize(numbers));
    CHECK(summary.is_unsorted == (std::ranges::is_sorted(index) ? 0 : 1));
    Integers offsets(summary.groups + 1, -1);
    Integers distinct(expected_keys.size(), -1);
    cuda::collect_groups(keys, found, summary.groups, offsets.data(), distinct.data(), nullptr);
    const OwnedMapping expected(index, summary.groups);
    CHECK((offsets == expected.offsets && order == expected.order && inverse == index));
    CHECK((distinct == expected_keys));
    return passes;
}

} // namespace

TEST_CASE("an index takes a pass for each 7 bits of its range, and none if it is sorted") {
    const auto [rows, groups, passes] = GENERATE(table<std::int64_t, std::int64_t, std::int64_t>(
        {{33, 5, 1}, {2100, 128, 1}, {1100, 129, 2}, {300, 17000, 3}}));
    CAPTURE(rows, groups);
    Integers index = Random(rows).many(rows, 0, groups - 1);
    index.front() = groups - 1;
    index.back() = 0;
    CHECK(check_index(index, groups) == passes);
    std::ranges::sort(index);
    CHECK(check_index(index, groups) == 0);
}

TEST_CASE("an index may be empty, or begin far from 0") {
    CHECK(check_index({}, GENERATE(0, 3)) == 0);
    CHECK(check_index({901, 900, 901}, 1000) == 1);
}

TEST_CASE("one descent anywhere makes an index unsorted") {
    Integers index(1030, 1);
    index[GENERATE(1, 96, 128, 384, 1029)] = 0;
    CHECK(check_index(index, 2) == 1);
}

TEST_CASE("an index out of range raises a device-side assertion in its grouping") {
    const Integers index{1, GENERATE(-1, 3), 0};
    Integers out(10);
    CHECK_THROWS_AS(cuda::group_index({index.data(), false, 3, 1, 1, 1}, 3,
                                      {out.data(), &out[4], &out[7]}, nullptr, Scratch()),
                    std::runtime_error);
}

TEST_CASE("key columns share one sort") {
    // Three columns of 4 bits take two passes together, and would take three one by one.
    CHECK(check_keys(Random(0).many(std::int64_t{3} * 1700, -8, 7), 3) == 2);
    CHECK(check_keys({1, 5, 1, 5, 1, 6, 2, 0}, 2) == 0);
    CHECK(check_keys({7}, 1) == 0);
}

TEST_CASE("keys may span all 64 bits in several columns") {
    const Integers choices{INT64_MIN, -1, 0, INT64_MAX};
    Integers table = Random(0).many(std::int64_t{3} * 40, 0, 3);
    for (std::size_t i = 0; i < table.size(); ++i) {
        table[i] = i % 3 == 1 ? 5 : choices[table[i]];
    }
    CHECK(check_keys(table, 3) == 20);
}

} // namespace keyreduce::detail::testing
