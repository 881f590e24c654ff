// Compares every engine with naive loops. The values are small integers, so every sum is exact.

#include <cmath>
#include <limits>

#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

struct Layout {
    std::int64_t rows;
    std::int64_t groups;
    std::int64_t width;
    bool sorted;
    bool giant;
};

/// Returns layouts with widths on both sides of every vector and tile size, and with short, long
/// and empty groups.
std::vector<Layout> layouts() {
    std::vector<Layout> result{{0, 0, 3, true, false},       {0, 2, 3, true, false},
                               {5, 2, 0, false, false},      {40000, 3, 1, true, false},
                               {20000, 900, 2, false, true}, {90, 2, 1100, false, false}};
    bool sorted = false;
    for (const std::int64_t width : {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64, 65, 100, 300}) {
        sorted = !sorted;
        result.push_back({40, 30, width, sorted, false});
        result.push_back({400, 9, width, !sorted, true});
    }
    return result;
}

OwnedMapping mapping_of(const Layout& layout, Random& random) {
    Integers index = random.many(layout.rows, 0, std::max<std::int64_t>(layout.groups - 1, 0));
    for (std::int64_t& group : index) {
        group = layout.giant && random.between(0, 9) < 8 ? layout.groups / 2 : group;
    }
    if (layout.sorted) {
        std::ranges::sort(index);
    }
    return {index, layout.groups};
}

template <class In, class Out> void check_sums(Type type) {
    Random random(1);
    for (const Layout& layout : layouts()) {
        const auto [rows, groups, width, sorted, giant] = layout;
        const OwnedMapping mapping = mapping_of(layout, random);
        const auto values = random.many<In>(rows * width, -50, 50);
        constexpr int empty = 7;
        std::vector<Out> expected(groups * width);
        for (std::int64_t i = 0; i < groups * width; ++i) {
            expected[i] = mapping.view().count(i / width) == 0 ? empty : 0;
        }
        for (std::int64_t i = 0; i < rows * width; ++i) {
            expected[(mapping.inverse[i / width] * width) + (i % width)] += values[i];
        }
        for (const TestEngine& engine : engines()) {
            CAPTURE(engine.name, layout.rows, layout.groups, layout.width, layout.sorted);
            REQUIRE((reduced<Out>(engine, mapping.view(), type, values, width, empty) == expected));
        }
    }
}

/// Returns the result of `op` for one column of one group, and its derivative by each row.
std::pair<double, std::vector<double>> statistic(Op op, std::vector<double> column) {
    const auto count = static_cast<double>(column.size());
    if (is_extreme(op)) {
        const double extremum = op == Op::min ? std::ranges::min(column) : std::ranges::max(column);
        const auto ties = static_cast<double>(std::ranges::count(column, extremum));
        std::ranges::transform(column, column.begin(),
                               [&](double x) { return x == extremum ? 1 / ties : 0; });
        return {extremum, column};
    }
    const double mean = std::reduce(column.begin(), column.end()) / count;
    double variance = 0;
    for (double& x : column) {
        x -= mean;
        variance += x * x / count;
    }
    const double sigma = std::sqrt(variance);
    for (double& x : column) {
        x *= op == Op::var ? 2 / count : (sigma > 0 ? 1 / (count * sigma) : 0);
    }
    return {op == Op::var ? variance : sigma, column};
}

bool near(const std::vector<float>& got, const std::vector<double>& expected) {
    return std::ranges::equal(got, expected, [](double a, double b) {
        return std::abs(a - b) <= 1e-6 * (1 + std::abs(b));
    });
}

void check_statistic(Op op, const Layout& layout, Random& random) {
    const auto [rows, groups, width, sorted, giant] = layout;
    const OwnedMapping mapping = mapping_of(layout, random);
    const auto values = random.many<float>(rows * width, -50, 50);
    std::vector<double> results(groups * width, 7);
    std::vector<double> weights(rows * width);
    for (std::int64_t i = 0; i < groups * width; ++i) {
        Integers members;
        std::vector<double> column;
        for (auto entry = mapping.offsets[i / width]; entry < mapping.offsets[(i / width) + 1];
             ++entry) {
            members.push_back((mapping.order[entry] * width) + (i % width));
            column.push_back(values[members.back()]);
        }
        if (!column.empty()) {
            std::tie(results[i], column) = statistic(op, column);
        }
        for (std::size_t member = 0; member < members.size(); ++member) {
            weights[members[member]] = column[member];
        }
    }
    for (const TestEngine& engine : engines()) {
        CAPTURE(engine.name, op, layout.rows, layout.groups, layout.width, layout.sorted);
        REQUIRE(near(reduced<float>(engine, mapping.view(), Type::float32, values, width, 7, op),
                     results));
        std::vector<float> out(rows * width);
        const std::vector<float> ones(width, 1);
        StatisticsGradientJob job{
            .rows = grouped_rows(mapping.view(), Type::float32, values.data(), width),
            .out = out.data()};
        job.grads[static_cast<int>(op)] = {ones.data(), 0};
        engine.run_folds(job);
        REQUIRE(near(out, weights));
    }
}

template <class Bits> void check_broadcast() {
    Random random(2);
    for (const Layout& layout : layouts()) {
        const auto [rows, groups, width, sorted, giant] = layout;
        const OwnedMapping mapping = mapping_of(layout, random);
        const std::int64_t stride = width + (sorted ? 0 : 4);
        const auto source = random.many<Bits>(groups * stride, 0, std::int64_t{1} << 62);
        std::vector<Bits> expected(rows * width);
        for (std::int64_t i = 0; i < rows * width; ++i) {
            expected[i] = source[(mapping.inverse[i / width] * stride) + (i % width)];
        }
        for (const TestEngine& engine : engines()) {
            CAPTURE(engine.name, layout.rows, layout.groups, layout.width, layout.sorted);
            std::vector<Bits> out(rows * width);
            engine.run(BroadcastJob{
                mapping.view(), width, sizeof(Bits), {source.data(), stride}, out.data()});
            REQUIRE((out == expected));
        }
    }
}

} // namespace

TEST_CASE("float32 sums equal a naive loop") { check_sums<float, float>(Type::float32); }
TEST_CASE("float64 sums equal a naive loop") { check_sums<double, double>(Type::float64); }

TEST_CASE("integer sums equal a naive loop") {
    check_sums<std::int32_t, std::int64_t>(Type::int32);
    check_sums<std::int64_t, std::int64_t>(Type::int64);
}

TEST_CASE("statistics and their row weights equal a naive loop") {
    Random random(3);
    const std::vector<Layout> all = layouts();
    // Each op takes every third layout, and the four start at different ones.
    for (const Op op : {Op::var, Op::std, Op::min, Op::max}) {
        for (std::size_t i = static_cast<std::size_t>(op) % 3; i < all.size(); i += 3) {
            check_statistic(op, all[i], random);
        }
    }
}

TEST_CASE("broadcast copies each group's bits to its rows") {
    check_broadcast<std::uint8_t>();
    check_broadcast<std::uint16_t>();
    check_broadcast<std::uint32_t>();
    check_broadcast<std::uint64_t>();
}

TEST_CASE("an int64 sum wraps around") {
    using Limits = std::numeric_limits<std::int64_t>;
    const OwnedMapping mapping({0, 0}, 1);
    for (const TestEngine& engine : engines()) {
        CHECK(reduced<std::int64_t>(engine, mapping.view(), Type::int64, Integers{Limits::max(), 1},
                                    1) == Integers{Limits::min()});
    }
}

TEST_CASE("a long float32 sum does not drift") {
    constexpr std::int64_t rows = 100000;
    const OwnedMapping mapping(Integers(rows), 1);
    for (const TestEngine& engine : engines()) {
        for (const std::int64_t width : {1, 4}) {
            const std::vector<float> values(rows * width, 0.1F);
            const float sum =
                reduced<float>(engine, mapping.view(), Type::float32, values, width)[0];
            CAPTURE(engine.name, width, sum);
            CHECK(std::abs(sum - (0.1 * rows)) < 1e-5 * 0.1 * rows);
        }
    }
}

} // namespace keyreduce::detail::testing
