#include "spmm/schedule.hpp"
#include "tests/catch.hpp"

namespace keyreduce::detail::spmm {

TEST_CASE("the cost model tiles and partitions only where rows are reused") {
    constexpr std::int64_t budget = 4 << 20;
    const auto chosen = [](TraversalSizes sizes, std::int64_t cache, Schedule fixed = {0, 0}) {
        return best_schedule(sizes, best_partitions(sizes, cache), fixed, cache);
    };
    const TraversalSizes sparse{90'000, 20'000, 20'000, 512};
    CHECK(chosen(sparse, budget).tile == 0);
    CHECK(chosen(sparse, budget).partitions == 1);

    const TraversalSizes small{500'000, 14'000, 14'000, 512};
    CHECK(chosen(small, budget).tile == 64);
    CHECK(chosen(small, budget).partitions == 1);

    const TraversalSizes large{5'000'000, 100'000, 100'000, 128};
    CHECK(chosen(large, budget).partitions > 1);
    CHECK(chosen(large, 64 * budget).partitions == 1);
    CHECK(chosen({5'000'000, 100'000, 100'000, 4}, budget).partitions == 1);
    CHECK(best_partitions({1LL << 32, 1 << 20, 1 << 21}, budget) == max_partitions);

    CHECK(chosen(large, budget, {48, 7}).tile == 48);
    CHECK(chosen(large, budget, {48, 7}).partitions == 7);
    CHECK(chosen(large, budget, {128, 0}).tile == 0);
}

} // namespace keyreduce::detail::spmm
