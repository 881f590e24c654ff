#include "reduce/cpu/memory.hpp"

#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace keyreduce::detail::cpu {

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr std::size_t huge_page = std::size_t{2} << 20U;
    if (bytes >= 2 * huge_page && std::align(huge_page, huge_page, data, bytes) != nullptr) {
        // The result is ignored, because a refusal changes nothing but the speed.
        static_cast<void>(madvise(data, bytes - (bytes % huge_page), MADV_HUGEPAGE));
    }
#endif
}

} // namespace keyreduce::detail::cpu
