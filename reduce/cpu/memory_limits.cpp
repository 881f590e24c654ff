#include "reduce/cpu/memory_limits.hpp"

#include <algorithm>
#include <fstream>
#include <limits>

#ifdef __linux__
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>
#endif

namespace keyreduce::detail::cpu {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

/// Returns the least number in the files called `name`, from the folder `group` up to `mount`. A
/// container often has its own group mounted at the top, so files that are missing are passed over.
double least_limit(const std::string& mount, std::string group, const char* name) {
    double least = unlimited;
    for (;; group.erase(group.rfind('/'))) {
        // A group without a limit holds the word "max".
        if (double limit = 0; std::ifstream(mount + group + name) >> limit) {
            least = std::min(least, limit);
        }
        if (group.find('/') == std::string::npos) {
            return least;
        }
    }
}

} // namespace

double control_group_bytes(std::istream& membership, const std::string& mount) {
    double least = unlimited;
    std::string hierarchy;
    std::string controllers;
    std::string group;
    while (std::getline(membership, hierarchy, ':') && std::getline(membership, controllers, ':') &&
           std::getline(membership, group)) {
        // Version 2 has one hierarchy, whose line names no controller.
        if (controllers.empty()) {
            least = std::min(least, least_limit(mount, group, "/memory.max"));
        } else if (controllers == "memory") {
            least =
                std::min(least, least_limit(mount + "/memory", group, "/memory.limit_in_bytes"));
        }
    }
    return least;
}

double total_bytes() {
    static const double bytes = [] {
#ifdef __linux__
        if (struct sysinfo info{}; sysinfo(&info) == 0) {
            std::ifstream membership("/proc/self/cgroup");
            return std::min(static_cast<double>(info.totalram) * info.mem_unit,
                            control_group_bytes(membership, "/sys/fs/cgroup")) +
                   (static_cast<double>(info.totalswap) * info.mem_unit);
        }
#endif
        return unlimited;
    }();
    return bytes;
}

double available_bytes() {
#ifdef __linux__
    // /proc/self/statm counts pages. Without that file, all counts stay 0.
    double mapped = 0;
    double resident = 0;
    double from_files = 0;
    double unused = 0;
    double data = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident >> from_files >> unused >> unused >>
        data;
    const auto limit_of = [](auto resource) {
        rlimit limit{};
        const bool limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
        return limited ? static_cast<double>(limit.rlim_cur) : unlimited;
    };
    const auto page = static_cast<double>(sysconf(_SC_PAGESIZE));
    return std::max(0.0, std::min({total_bytes() - (page * (resident - from_files)),
                                   limit_of(RLIMIT_AS) - (page * mapped),
                                   limit_of(RLIMIT_DATA) - (page * data)}));
#else
    return total_bytes();
#endif
}

} // namespace keyreduce::detail::cpu
