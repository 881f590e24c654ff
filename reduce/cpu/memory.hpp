#pragma once

#include <cstddef>
#include <type_traits>

#include "reduce/portability.hpp"

namespace keyreduce::detail::cpu {

/// Fetches into the second-level cache, which can wait for far more lines at once than the first.
KEYREDUCE_INLINE void prefetch_line(const void* address) {
    __builtin_prefetch(address, 0, 2);
    // GCC takes a function that only prefetches to have no effect, and drops the calls to it.
    asm volatile("");
}

/// Returns `data` advanced by `bytes`. The data of an empty array may be null, and then stays null.
template <class Void> Void* advanced(Void* data, std::ptrdiff_t bytes) {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return data == nullptr ? data : static_cast<Byte*>(data) + bytes;
}

/// Asks the operating system to back a large, not yet written buffer with huge pages. Page faults
/// otherwise cost several times as much as filling the buffer. Small buffers are left alone.
void advise_huge_pages(void* data, std::size_t bytes);

} // namespace keyreduce::detail::cpu
