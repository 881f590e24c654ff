// Tests what only the CUDA back end has: its layouts and its device-side assertions.

#include <stdexcept>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/kernels.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

TEST_CASE("four groups fill a large GPU, with bounded scratch memory") {
    const std::int64_t packs = GENERATE(1, 16, 3500);
    const std::int64_t rows = GENERATE(as<std::int64_t>(), 35000000, 35000000000) / packs;
    const cuda::ReduceLayout layout(rows, 4, packs);
    CHECK(layout.chunk_warps * cuda::warp_threads >= 250000);
    CHECK(layout.chunks * packs <= 600000);
}

TEST_CASE("an index out of range raises a device-side assertion") {
    Integers indices(1000, 4);
    CHECK_NOTHROW(cuda::assert_indices(indices.data(), 1000, 5, nullptr));
    CHECK_NOTHROW(cuda::assert_indices(Integers().data(), 0, 0, nullptr));
    indices.back() = GENERATE(-1, 5);
    CHECK_THROWS_AS(cuda::assert_indices(indices.data(), 1000, 5, nullptr), std::runtime_error);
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
