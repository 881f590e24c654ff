#include <keyreduce/buffers.hpp>
#include <keyreduce/keyreduce.hpp>

#include "tests/api/support.hpp"

namespace keyreduce::testing {

TEST_CASE("a plan groups once, and reduces and broadcasts") {
    const Plan plan(longs({9, 4, 9}), {0}, {longs({2, 0})});
    CHECK(plan.keys().equal(longs({4, 9}).view({2, 1})));
    CHECK(plan.gradient_keys().at(0).equal(longs({1}).view({1, 1})));
    CHECK(plan.counts().equal(longs({1, 2})));
    CHECK(plan.inverse().equal(longs({1, 0, 1})));
    const PlanResult result = plan.reduce(doubles({1, 2, 4}), "sum", {doubles({8, 16})});
    CHECK(result.values.equal(doubles({2, 5})));
    CHECK(result.gradients.at(0).equal(doubles({24})));
    CHECK(plan.broadcast(result.values).equal(doubles({5, 2, 5})));
}

TEST_CASE("a plan comes back from a module's buffers") {
    const Buffers buffers(Plan(longs({1, 1, 3}), {0}).to(at::kCPU).tensors());
    const Plan plan = Plan::from_tensors(buffers.forward());
    CHECK(plan.reduce(doubles({1, 2, 4})).values.equal(doubles({3, 4})));
    CHECK(plan.inverse().equal(longs({0, 0, 1})));
}

TEST_CASE("float32 rows give float64 totals, and bools give counts") {
    const at::Tensor values = doubles({0x1p24, 1, 1}).to(at::kFloat);
    const at::Tensor keys = longs({0, 0, 0});
    const at::Tensor total = doubles({0x1p24 + 2});
    const Plan plan = Plan(keys, {0}).to(at::kCPU, /*non_blocking=*/true);
    CHECK(plan.reduce(values, "sum", {}, at::kDouble).values.equal(total));
    CHECK(by_key(values, keys, {0}, "sum", {}, {}, at::kDouble).values.equal(total));
    CHECK(by_index(values, keys, 1, "sum", 0, at::kDouble).equal(total));
    CHECK(by_offsets(values, longs({0, 3}), "sum", 0, at::kDouble).equal(total));
    CHECK(by_index(values.eq(1), keys, 1).equal(longs({2})));
}

TEST_CASE("a plan from an index or from offsets keeps its empty groups") {
    const at::Tensor values = doubles({3, 2, 2});
    for (const Plan& plan :
         {Plan::from_index(longs({0, 2, 2}), 3), Plan::from_offsets(longs({0, 1, 1, 3}))}) {
        CHECK(plan.reduce(values, "prod", {}, {}, 1).values.equal(doubles({3, 1, 4})));
        CHECK(plan.softmax(values).equal(doubles({1, 0.5, 0.5})));
        const std::vector<at::Tensor> many = plan.reduce_many(values, {"sum", "argmax", "max"}, 7);
        CHECK(many.at(0).equal(doubles({3, 7, 4})));
        CHECK(many.at(1).equal(longs({0, -1, 1})));
        CHECK(many.at(2).equal(doubles({3, 7, 2})));
    }
}

TEST_CASE("a list that is no plan is refused") {
    CHECK_THROWS_AS(Plan::from_tensors({longs({1})}), c10::ValueError);
}

} // namespace keyreduce::testing
