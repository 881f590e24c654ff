#pragma once

#include "reduce/cuda/kernels.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cuda {

/// As for the jobs of reduce/: the offsets must be valid, and a bad id raises an assertion.
void run(const spmm::EdgeJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
