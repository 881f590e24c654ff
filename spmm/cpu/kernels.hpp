#pragma once

#include "reduce/cpu/kernels.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Runs `job` with the instruction set of `kernels`. The result does not depend on `threads`. The
/// mapping's offsets must be valid; an id that is out of range throws `std::out_of_range`.
void run(const spmm::EdgeJob& job, const Kernels& kernels, int threads);

// Each runs one pass, and is defined only where the build has that instruction set.
namespace baseline {
void run_edges(const spmm::EdgeJob& job, int threads);
}
namespace avx2 {
void run_edges(const spmm::EdgeJob& job, int threads);
}
namespace avx512 {
void run_edges(const spmm::EdgeJob& job, int threads);
}

} // namespace keyreduce::detail::cpu
