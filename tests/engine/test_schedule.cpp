#include "reduce/cpu/schedule.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {

TEST_CASE("tasks are balanced and cover everything, whatever the sizes of the groups") {
    const std::int64_t width = GENERATE(1, 64, 7000);
    const std::int64_t rows = width == 7000 ? 10000 : 2000000;
    const std::string shape = GENERATE("huge", "tiny", "giant");
    Integers offsets{0};
    while (offsets.back() < rows) {
        std::int64_t count = shape == "huge" ? rows / 4 : 2;
        count = shape == "giant" && offsets.size() == 100 ? rows * 9 / 10 : count;
        offsets.push_back(offsets.back() + count);
    }
    const Mapping mapping{rows, std::ssize(offsets) - 1, offsets.data()};

    std::int64_t loaded = 0;
    std::int64_t stored = 0;
    std::int64_t carries = 0;
    std::int64_t largest = 0;
    cpu::schedule_reduce(
        mapping, {1, width}, sizeof(double), 1,
        [&](const cpu::ReduceTask& task) {
            const std::int64_t columns = task.part.columns.size();
            loaded += task.entries.size() * columns;
            (task.carries == nullptr ? stored : carries) += task.groups.size() * columns;
            largest = std::max(largest, (task.entries.size() + task.groups.size()) * columns);
        },
        [&](const cpu::MergeTask& task) { stored += task.part.columns.size(); });

    CAPTURE(shape, width);
    CHECK(loaded == rows * width);
    CHECK(stored == mapping.groups * width);
    CHECK(largest * 30 < loaded + stored);
    CHECK(carries * sizeof(double) < 8000000);
}

} // namespace keyreduce::detail::testing
