#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include <unistd.h>

#include "reduce/cpu/memory_limits.hpp"
#include "tests/catch.hpp"

namespace keyreduce::detail::testing {

TEST_CASE("a container's memory limit is the least among its control groups") {
    const auto mount =
        std::filesystem::temp_directory_path() / ("keyreduce-cgroup-" + std::to_string(getpid()));
    const auto write = [&](const char* file, const char* text) {
        std::filesystem::create_directories((mount / file).parent_path());
        std::ofstream(mount / file) << text << '\n';
    };
    const auto limit_of = [&](const char* lines) {
        std::istringstream membership(lines);
        return cpu::control_group_bytes(membership, mount.string());
    };
    write("jobs/memory.max", "3000");
    write("jobs/ours/memory.max", "max");
    write("memory/memory.limit_in_bytes", "2000");
    CHECK(limit_of("0::/jobs/ours\n") == 3000);
    CHECK(limit_of("5:cpu:/jobs\n4:memory:/docker/not-mounted\n") == 2000);
    CHECK(std::isinf(limit_of("0::/\n")));
    CHECK(std::isinf(limit_of("")));
    std::filesystem::remove_all(mount);
}

} // namespace keyreduce::detail::testing
