#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "reduce/cpu/kernels.hpp"
#include "reduce/cpu/parallel.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

TEST_CASE("as many tasks run at once as there are threads") {
    const int threads = GENERATE(2, 7);
    std::atomic<int> started = 0;
    std::atomic<int> met = 0;
    // The deadline only keeps a serial run from hanging.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    cpu::parallel_tasks(threads, threads, [&](std::int64_t) {
        ++started;
        while (started < threads && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::yield();
        }
        met += started == threads ? 1 : 0;
    });
    CHECK(met == threads);
}

TEST_CASE("an exception leaves a parallel region") {
    const auto fail = [](std::int64_t) { throw std::length_error("from a task"); };
    CHECK_THROWS_AS(cpu::parallel_tasks(8, 2, fail), std::length_error);
}

TEST_CASE("the bits of a sum do not depend on the thread count") {
    const std::int64_t width = GENERATE(1, 20, 1500);
    const std::int64_t groups = GENERATE(3, 200);
    const std::int64_t rows = 1000000 / width;
    Random random(5);
    const OwnedMapping mapping(random.many(rows, 0, groups - 1), groups);
    auto values = random.many<double>(rows * width, -1000000, 1000000);
    for (double& value : values) {
        value /= 7;
    }
    const auto sum_on = [&](int threads) {
        const TestEngine engine{"", [=](const Job& job) { cpu::kernels().run(job, threads); }};
        return reduced<double>(engine, mapping.view(), Type::float64, values, width);
    };
    const auto serial = sum_on(1);
    CHECK((sum_on(2) == serial));
    CHECK((sum_on(7) == serial));
}

} // namespace keyreduce::detail::testing
