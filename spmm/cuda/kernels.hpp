#pragma once

#include "reduce/cuda/kernels.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cuda {

/// Enqueues `job` on `stream`. The mapping's offsets must be valid. An id that is out of range
/// raises a device-side assertion.
void run(const spmm::EdgeJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
