#include <map>

#include "spmm/hag/hag.hpp"
#include "spmm/hag/pair_search.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

constexpr std::int32_t hag_sources = 24;

spmm::Lists dense_graph(std::uint64_t seed) {
    Random random(seed);
    spmm::Lists graph;
    for (int destination = 0; destination < 30; ++destination) {
        for (std::int32_t source = 0; source < hag_sources; ++source) {
            if (random.between(0, 9) < 6) {
                graph.ids.push_back(source);
            }
        }
        graph.close();
    }
    return graph;
}

/// Evaluates the levels on the input `rows`, and returns the sums of the last level.
Integers evaluated(const spmm::Levels& levels, Integers rows) {
    for (const spmm::Lists& level : levels) {
        const Integers known = rows;
        for (std::int64_t list = 0; list < level.size(); ++list) {
            rows.push_back(0);
            for (const std::int32_t row : level[list]) {
                rows.back() += known.at(row);
            }
        }
    }
    return {rows.end() - levels.back().size(), rows.end()};
}

} // namespace

TEST_CASE("each merge takes a pair that the most destinations share") {
    const spmm::Lists graph = dense_graph(GENERATE(1, 2, 3));
    const spmm::MergedGraph all = spmm::merge_pairs(graph, hag_sources, 1000);
    REQUIRE(all.pairs.size() > 20);
    for (std::size_t done = 0; done <= all.pairs.size(); ++done) {
        const spmm::Lists before =
            spmm::merge_pairs(graph, hag_sources, static_cast<std::int64_t>(done)).destinations;
        std::map<std::array<std::int32_t, 2>, int> counts;
        int most = 0;
        for (std::int64_t list = 0; list < before.size(); ++list) {
            for (const std::int32_t a : before[list]) {
                for (const std::int32_t b : before[list]) {
                    most = a < b ? std::max(most, ++counts[{a, b}]) : most;
                }
            }
        }
        REQUIRE(most == (done < all.pairs.size() ? counts.at(all.pairs[done]) : 1));
    }
}

TEST_CASE("the levels of a HAG and their transpose are the graph's, in fewer additions") {
    const spmm::Lists graph = dense_graph(4);
    const spmm::Hag hag = spmm::build_hag(graph, hag_sources, 1000, true);
    Random random(5);
    const Integers x = random.many(hag_sources, -1000, 1000);
    const Integers y = random.many(graph.size(), -1000, 1000);
    const Integers sums = evaluated({graph}, x);
    CHECK(evaluated(hag.forward, x) == sums);
    const Integers back = evaluated(hag.backward, y);
    CHECK(std::inner_product(x.begin(), x.end(), back.begin(), 0L) ==
          std::inner_product(y.begin(), y.end(), sums.begin(), 0L));
    std::int64_t backward_additions = 0;
    for (const spmm::Lists& level : hag.backward) {
        backward_additions += std::ssize(level.ids) - level.size();
    }
    CHECK(backward_additions < hag.original_additions * 2 / 3);
    CHECK(hag.additions < hag.original_additions * 2 / 3);
}

} // namespace keyreduce::detail::testing
