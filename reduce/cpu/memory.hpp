#pragma once

#include <cstddef>

namespace keyreduce::detail::cpu {

/// Asks the operating system to back a large, not yet written buffer with huge pages. Page faults
/// otherwise cost several times as much as filling the buffer. Small buffers are left alone.
void advise_huge_pages(void* data, std::size_t bytes);

} // namespace keyreduce::detail::cpu
