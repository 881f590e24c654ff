#pragma once

#include "reduce/cuda/kernels.hpp"
#include "reduce/folds/jobs.hpp"

namespace keyreduce::detail::cuda {

/// Enqueues `job` on `stream`, under the rules of kernels.hpp.
void run(const FoldJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
