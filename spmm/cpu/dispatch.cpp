#include <string_view>

#include "spmm/cpu/kernels.hpp"

namespace keyreduce::detail::cpu {

void run(const spmm::EdgeJob& job, [[maybe_unused]] const Kernels& kernels, int threads) {
    auto* chosen = baseline::run_edges;
#ifdef KEYREDUCE_X86_KERNELS
    const std::string_view name = kernels.name;
    chosen = name == "avx512" ? avx512::run_edges : (name == "avx2" ? avx2::run_edges : chosen);
#endif
    chosen(job, threads);
}

} // namespace keyreduce::detail::cpu
