// Tests what only the CUDA back end has: its layouts, its launches and its device-side assertions.

#include <stdexcept>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/kernels.hpp"
#include "reduce/cuda/row_groups.cuh"
#include "tests/catch.hpp"
#include "tests/emulation/emulator.hpp"
#include "tests/emulation/scratch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

TEST_CASE("four groups fill a large GPU, with bounded scratch memory") {
    const std::int64_t packs = GENERATE(1, 16, 3500);
    const std::int64_t rows = GENERATE(as<std::int64_t>(), 35000000, 35000000000) / packs;
    const cuda::ReduceLayout layout(rows, 4, packs);
    CHECK(layout.chunk_warps * cuda::warp_threads >= 250000);
    CHECK(layout.chunks * packs <= 600000);
    // Two levels of 128 pieces each merge all chunks.
    CHECK(layout.chunks <= std::int64_t{128} * 128);
}

TEST_CASE("long groups are merged in a launch for each level of their trees") {
    // A chunk has 64 rows of this width. In the emulation a node has 10 children.
    constexpr std::int64_t width = 65;
    const auto [rows, levels] =
        GENERATE(table<std::int64_t, std::int64_t>({{64, 0}, {640, 1}, {641, 2}, {7400, 3}}));
    const std::int64_t middle = GENERATE(0, 1, 2) * rows / 7;
    const Integers offsets{0, middle, rows};
    const std::vector<float> values = Random(0).many<float>(rows * width, -9, 9);
    std::vector<float> expected(2 * width);
    for (std::int64_t i = 0; i < rows * width; ++i) {
        expected[(i / width < middle ? 0 : width) + (i % width)] += values[i];
    }
    const std::int64_t before = emulation::counts().launches;
    CAPTURE(rows, middle);
    CHECK((reduced<float>(engines().front(), {rows, 2, offsets.data()}, Type::float32, values,
                          width) == expected));
    CHECK(emulation::counts().launches - before == 1 + levels);
}

TEST_CASE("the group of a row needs a search only near an empty group") {
    const std::int64_t least = GENERATE(0, 1);
    const std::int64_t most = GENERATE(1, 5, 100);
    Integers index;
    const Integers counts = Random(most).many(64, least, most);
    for (std::size_t group = 0; group < counts.size(); ++group) {
        index.insert(index.end(), counts[group], static_cast<std::int64_t>(group));
    }
    OwnedMapping mapping(index, std::ssize(counts));
    const Scratch scratch;
    const cuda::RowGroups groups(mapping.view(), nullptr, scratch);
    if (least > 0) {
        // A search would now go astray.
        std::ranges::fill(mapping.offsets, 0);
    }
    Integers found(index.size());
    for (std::int64_t row = 0; row < std::ssize(found); ++row) {
        found[row] = groups.of(row);
    }
    CHECK((found == index));
}

TEST_CASE("an edge job reads rows whose id or stride needs more than 32 bits") {
    const auto [id, stride] = GENERATE(table<std::int64_t, std::int64_t>(
        {{(std::int64_t{1} << 32) + 1, 4}, {1, std::int64_t{1} << 30}}));
    // Only that one row exists, so the matrix begins far before any memory of the test.
    const std::vector<float> row{1, 2, 3, 4};
    const auto start = reinterpret_cast<std::uintptr_t>(row.data()) - (id * stride * sizeof(float));
    const Integers ids{id, id};
    const Integers offsets{0, 2};
    std::vector<float> out(4);
    spmm::EdgeJob job;
    job.mapping = {2, 1, offsets.data()};
    job.shape = {1, 4};
    job.message.count = 1;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    job.message.operands[0] = {.data = reinterpret_cast<const void*>(start),
                               .row_stride = stride,
                               .ids = {spmm::RowIds::Kind::int64, ids.data(), id + 1}};
    job.out = out.data();
    job.out_stride = 4;
    engines().front().run_edges(job);
    CHECK(out == std::vector<float>{2, 4, 6, 8});
}

TEST_CASE("an index out of range raises a device-side assertion") {
    Integers indices(1000, 4);
    CHECK_NOTHROW(cuda::assert_indices(indices.data(), 1000, 5, nullptr));
    CHECK_NOTHROW(cuda::assert_indices(Integers().data(), 0, 0, nullptr));
    indices.back() = GENERATE(-1, 5);
    CHECK_THROWS_AS(cuda::assert_indices(indices.data(), 1000, 5, nullptr), std::runtime_error);
}

TEST_CASE("an order that names a row twice raises a device-side assertion") {
    OwnedMapping mapping(Random(7).many(1000, 0, 4), 5);
    const auto check = [&] {
        cuda::assert_order({mapping.order.data()}, {mapping.inverse.data()}, 1000, nullptr);
    };
    CHECK_NOTHROW(check());
    mapping.order[500] = mapping.order[GENERATE(0, 499, 501, 999)];
    CHECK_THROWS_AS(check(), std::runtime_error);
}

TEST_CASE("bad offsets raise a device-side assertion") {
    const auto check = [](const Integers& offsets) {
        cuda::assert_offsets(offsets.data(), std::ssize(offsets) - 1, 8, nullptr);
    };
    CHECK_NOTHROW(check({0, 0, 3, 8, 8}));
    CHECK_THROWS_AS(check(GENERATE(Integers{0}, Integers{1, 8}, Integers{0, 3, 7},
                                   Integers{0, 3, 2, 8}, Integers{0, 9, 8})),
                    std::runtime_error);
}

} // namespace keyreduce::detail::testing
