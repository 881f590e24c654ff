#pragma once

// The child of a `fork`, as Python's `multiprocessing` makes, has only one of its parent's threads.
// It would wait forever for anything that the others hold.

#include <shared_mutex>

namespace keyreduce::detail::potential {

/// Returns whether this process is such a child. GCC's OpenMP would wait there for the parent's
/// threads, so it must compute on one.
bool is_forked();

/// Makes any `fork` wait while the result lives. Take it before a mutex, and where a static
/// variable may be initialised, but never twice.
std::shared_lock<std::shared_mutex> delay_forks();

} // namespace keyreduce::detail::potential
