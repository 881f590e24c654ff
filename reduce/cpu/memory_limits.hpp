#pragma once

// How much memory this process may use. A limit that the system does not report is infinite.

#include <istream>
#include <string>

namespace keyreduce::detail::cpu {

/// Returns the machine's memory, or the container's if that is less, plus the swap space.
double total_bytes();

/// Returns what this process can still allocate, given `total_bytes`, its limits on address space
/// and data (`ulimit -v` and `-d`), and what it holds already. Each call reads a file.
double available_bytes();

/// Returns the least memory limit among a process's control groups and their ancestors.
/// `membership` has the lines of /proc/self/cgroup, and `mount` stands for /sys/fs/cgroup.
double control_group_bytes(std::istream& membership, const std::string& mount);

} // namespace keyreduce::detail::cpu
