#include <limits>
#include <stdexcept>

#include "reduce/cpu/grouping/order.hpp"
#include "reduce/cpu/validation.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

using Int64 = std::numeric_limits<std::int64_t>;

TEST_CASE("a kernel refuses an order or inverse that is out of range") {
    const std::int64_t width = GENERATE(1, 3, 200);
    OwnedMapping mapping(Random(6).many(20000, 0, 4), 5);
    mapping.order.back() = mapping.inverse.back() =
        GENERATE(as<std::int64_t>(), -1, 20000, Int64::min(), Int64::max());
    std::vector<float> rows(20000 * width);
    const std::vector<float> groups(5 * width);
    for (const TestEngine& engine : engines()) {
        CHECK_THROWS_AS(reduced<float>(engine, mapping.view(), Type::float32, rows, width),
                        std::out_of_range);
        CHECK_THROWS_AS(
            engine.run(BroadcastJob{mapping.view(), width, 4, {groups.data(), width}, rows.data()}),
            std::out_of_range);
    }
}

TEST_CASE("an order that names a row twice is refused on every instruction set") {
    const std::int64_t rows = GENERATE(8, 37, 300001);
    const OwnedMapping mapping(Random(7).many(rows, 0, 4), 5);
    const auto check = [&](const Integers& order, const cpu::Kernels& kernels, bool as_int32) {
        const std::vector<std::int32_t> narrow(order.begin(), order.end());
        cpu::check_order(as_int32 ? IdArray{narrow.data(), true} : IdArray{order.data()}, rows,
                         kernels, 2);
    };
    Integers repeated = mapping.order;
    repeated.back() = repeated.front();
    // The rows 1, 5 and 6 have the same sum as 2, 3 and 7, and so do their squares.
    Integers balanced = mapping.order;
    for (const auto& [from, to] : {std::pair(1, 2), std::pair(5, 3), std::pair(6, 7)}) {
        *std::ranges::find(balanced, from) = to;
    }
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        for (const bool as_int32 : {false, true}) {
            CHECK_NOTHROW(check(mapping.order, kernels, as_int32));
            CHECK_THROWS_AS(check(repeated, kernels, as_int32), std::out_of_range);
            CHECK_THROWS_AS(check(balanced, kernels, as_int32), std::out_of_range);
        }
    }
}

TEST_CASE("the first bad offset is found") {
    const auto bad = [](const Integers& offsets, std::int64_t rows) {
        return cpu::find_bad_offset(offsets, rows, 1).value_or(-1);
    };
    CHECK(bad({0}, 0) == -1);
    CHECK(bad({0, 0, 3, 3}, 3) == -1);
    CHECK(bad({0}, 10) == 0);
    CHECK(bad({1, 3}, 3) == 0);
    CHECK(bad({0, 3, 7}, 8) == 2);
    CHECK(bad({0, 3, 2, 8}, 8) == 2);
    CHECK(bad({0, 9, 8}, 8) == 1);
    CHECK(bad({0, Int64::min(), 8}, 8) == 1);
    CHECK(bad({0, Int64::max(), Int64::min(), 8}, 8) == 1);
}

} // namespace keyreduce::detail::testing
