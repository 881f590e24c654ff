#include "spmm/potential/forks.hpp"

#include <fstream>
#include <memory>
#include <sstream>
#include <string>

#include <pthread.h>

namespace keyreduce::detail::potential {
namespace {

/// Asks Linux, since the library may be loaded only after the fork.
bool was_forked_before_loading() {
    std::string status;
    std::getline(std::ifstream("/proc/self/stat"), status, '\0');
    // The flags are the seventh field after the program's name, which is in brackets.
    std::istringstream fields(status.substr(status.rfind(')') + 1));
    std::string skipped;
    for (int field = 0; field < 6; ++field) {
        fields >> skipped;
    }
    unsigned flags = 0;
    fields >> flags;
    constexpr unsigned forked_without_exec = 0x40;
    return (flags & forked_without_exec) != 0;
}

bool is_child = was_forked_before_loading();
std::shared_mutex forking;

void start_child() {
    is_child = true;
    // The child's thread has a new ID, so it could not unlock the mutex.
    std::construct_at(&forking);
}

[[maybe_unused]] const int watches_forks =
    pthread_atfork([] { forking.lock(); }, [] { forking.unlock(); }, start_child);

} // namespace

bool is_forked() { return is_child; }

std::shared_lock<std::shared_mutex> delay_forks() { return std::shared_lock(forking); }

} // namespace keyreduce::detail::potential
