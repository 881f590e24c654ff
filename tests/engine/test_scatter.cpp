#include <algorithm>
#include <stdexcept>
#include <vector>

#include "reduce/cpu/routes.hpp"
#include "reduce/cpu/scatter/scatter.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

using cpu::ScatterOp;
using cpu::ScatterSizes;

/// These lie on both sides of each threshold of tuning.hpp, and end within a stage and a vector.
ScatterSizes some_scatter_sizes() {
    return GENERATE(ScatterSizes{1, 0, 3, 1}, ScatterSizes{3, 300, 7, 1},
                    ScatterSizes{2, 50, 9, 19}, ScatterSizes{2, 255, 4096, 2},
                    ScatterSizes{1, 70001, 5, 1}, ScatterSizes{1, 3001, 12000, 3},
                    ScatterSizes{1, 40003, 40000, 1}, ScatterSizes{1, 33003, 17000, 4});
}

/// The values are small whole numbers, so every order of additions gives the same result.
std::vector<float> naive_scatter(const ScatterSizes& sizes, const Integers& ids,
                                 const std::vector<float>& values, ScatterOp op, float empty) {
    const auto [batches, rows, groups, width] = sizes;
    std::vector<float> out(batches * groups * width, empty);
    std::vector<bool> seen(out.size());
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
        const std::int64_t row = i / width;
        const std::int64_t at = ((((row / rows) * groups) + ids[row]) * width) + (i % width);
        const float both =
            op == ScatterOp::sum ? out[at] + values[i] : std::min(out[at], values[i]);
        out[at] = seen[at] ? both : values[i];
        seen[at] = true;
    }
    return out;
}

} // namespace

TEST_CASE("a scatter and a gather equal naive loops on every instruction set") {
    const ScatterSizes sizes = some_scatter_sizes();
    const auto [batches, rows, groups, width] = sizes;
    Random random(11);
    Integers ids = random.many(batches * rows, 0, groups - 1);
    // One half is sorted, which gives runs of one group.
    std::sort(ids.begin(), ids.begin() + (std::ssize(ids) / 2));
    const auto values = random.many<float>(batches * rows * width, -9, 9);
    const cpu::ScatterIndex index{ids.data(), Type::int64, rows};
    for (const auto& [op, empty] :
         {std::pair(ScatterOp::sum, 0.0F), std::pair(ScatterOp::sum, 5.0F),
          std::pair(ScatterOp::min, 5.0F)}) {
        const auto expected = naive_scatter(sizes, ids, values, op, empty);
        for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
            CAPTURE(kernels.name, batches, rows, groups, width, op, empty);
            std::vector<float> out(expected.size(), -1);
            cpu::run(cpu::ScatterJob{.sizes = sizes,
                                     .index = index,
                                     .op = op,
                                     .values = {values.data(), width},
                                     .batch_stride = rows * width,
                                     .out = out.data(),
                                     .empty = {empty}},
                     kernels, 5);
            CHECK((out == expected));

            std::vector<float> copies(values.size(), -1);
            const std::int64_t bytes = 4 * width;
            cpu::run(cpu::GatherJob{{batches, rows, groups, bytes},
                                    index,
                                    {out.data(), bytes},
                                    groups * bytes,
                                    copies.data()},
                     kernels, 5);
            std::int64_t wrong = 0;
            for (std::int64_t row = 0; row < batches * rows; ++row) {
                const float* const from = &out[(((row / rows) * groups) + ids[row]) * width];
                wrong += std::equal(from, from + width, &copies[row * width]) ? 0 : 1;
            }
            CHECK(wrong == 0);
        }
    }
}

TEST_CASE("a scatter refuses an id that names no group") {
    const ScatterSizes sizes = some_scatter_sizes();
    const std::int64_t bad =
        GENERATE_COPY(as<std::int64_t>(), -1, sizes.groups, INT64_MIN, INT64_MAX);
    const std::int64_t rows = std::max<std::int64_t>(sizes.rows, 1);
    Integers ids(rows);
    ids.back() = bad;
    const std::vector<float> values(rows);
    std::vector<float> out(sizes.groups);
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        const cpu::ScatterJob job{.sizes = {1, rows, sizes.groups, 1},
                                  .index = {ids.data()},
                                  .values = {values.data(), 1},
                                  .out = out.data(),
                                  .empty = {}};
        CHECK_THROWS_AS(cpu::run(job, kernels, 2), std::out_of_range);
    }
}

TEST_CASE("long groups of one column get the engine's results on every instruction set") {
    const Op op = GENERATE(Op::sum, Op::mean, Op::std);
    Integers index;
    std::int64_t groups = 0;
    for (const std::int64_t count : {0, 1, 15, 16, 17, 63, 64, 65, 0, 4095, 4097, 40000}) {
        index.insert(index.end(), count, groups++);
    }
    const OwnedMapping mapping(index, groups);
    const auto values = Random(12).many<float>(std::ssize(index), 1, 9);
    // Two equal columns go to the segment engine, or to a fold.
    std::vector<float> twice;
    for (const float value : values) {
        twice.insert(twice.end(), 2, value);
    }
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        const auto run = [&](const auto& job) { cpu::run(job, kernels, 2); };
        const TestEngine engine{.name = kernels.name, .run = run, .run_folds = run};
        CAPTURE(kernels.name, op);
        const auto alone = reduced<float>(engine, mapping.view(), Type::float32, values, 1, 7, op);
        const auto both = reduced<float>(engine, mapping.view(), Type::float32, twice, 2, 7, op);
        for (std::int64_t group = 0; group < groups; ++group) {
            CHECK(alone[group] == both[2 * group]);
        }
    }
}

} // namespace keyreduce::detail::testing
