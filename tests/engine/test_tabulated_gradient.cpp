#include <algorithm>
#include <cmath>
#include <vector>

#include "reduce/cpu/folds/folds.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

TEST_CASE("a gradient from a table equals that of the fold on every instruction set") {
    const Op op = GENERATE(Op::var, Op::std, Op::min, Op::max);
    const std::int64_t width = GENERATE(1, 3, 7, 13, 51);
    // The last group is empty.
    constexpr std::int64_t groups = 5;
    constexpr std::int64_t count = 300;
    Random random(5);
    const OwnedMapping mapping(random.many(count, 0, groups - 2), groups);
    const auto values = random.many<float>(count * width, -9, 9);
    const auto grad = random.many<float>(groups * width, -9, 9);
    const GroupedRows rows{.mapping = {count, groups, mapping.offsets.data()},
                           .order = {mapping.order.data()},
                           .inverse = {mapping.inverse.data()},
                           .width = width,
                           .values = {values.data(), width}};
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        CAPTURE(kernels.name, op, width);
        std::vector<float> expected(values.size());
        StatisticsGradientJob by_fold{.rows = rows, .out = expected.data()};
        by_fold.grads[static_cast<int>(op)] = {grad.data(), width};
        cpu::run(by_fold, kernels, 2);

        std::vector<float> results(grad.size());
        std::vector<double> table(2 * grad.size());
        std::vector<double> scratch(grad.size());
        std::vector<float> out(values.size());
        cpu::run(
            SingleStatisticJob{
                .rows = rows, .op = op, .out = results.data(), .table = table.data()},
            kernels, 2);
        cpu::run(
            cpu::TabulatedGradientJob{
                rows, op, table.data(), {grad.data(), width}, scratch.data(), out.data()},
            kernels, 2);
        CHECK(std::ranges::equal(out, expected,
                                 [](float a, float b) { return std::abs(a - b) <= 1e-6F; }));
    }
}

} // namespace keyreduce::detail::testing
