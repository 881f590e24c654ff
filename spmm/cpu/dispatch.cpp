#include <string_view>

#include "spmm/cpu/kernels.hpp"
#include "spmm/cpu/passes.hpp"

namespace keyreduce::detail::cpu {

void run(const spmm::EdgeJob& job, [[maybe_unused]] const Kernels& kernels, int threads) {
    auto* chosen = baseline::run_edges;
#ifdef KEYREDUCE_X86_KERNELS
    const std::string_view name = kernels.name;
    chosen = name == "avx512" ? avx512::run_edges : (name == "avx2" ? avx2::run_edges : chosen);
#endif
    run_passes(job, threads, [&](const spmm::EdgeJob& pass) { chosen(pass, threads); });
}

} // namespace keyreduce::detail::cpu
