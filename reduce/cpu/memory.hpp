#pragma once

#include <cstddef>

#include "reduce/portability.hpp"

namespace keyreduce::detail::cpu {

/// Fetches into the second-level cache, which can wait for far more lines at once than the first.
KEYREDUCE_INLINE void prefetch_line(const void* address) {
    __builtin_prefetch(address, 0, 2);
    // GCC takes a function that only prefetches to have no effect, and drops the calls to it.
    asm volatile("");
}

/// Asks the operating system to back a large, not yet written buffer with huge pages. Page faults
/// otherwise cost several times as much as filling the buffer. Small buffers are left alone.
void advise_huge_pages(void* data, std::size_t bytes);

/// All memory and swap space together, or infinity where the system does not say.
double machine_bytes();

} // namespace keyreduce::detail::cpu
