#pragma once

#include "reduce/cuda/kernels.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cuda {

/// Raises a device-side assertion unless the first `count` ids lie in `[0, ids.rows)`. Ids of the
/// kinds `entry` and `group` are not stored, and need no check.
void assert_ids(const spmm::RowIds& ids, std::int64_t count, Stream stream);

/// Enqueues `job` on `stream`. The mapping's offsets must be valid. An id that is out of range
/// raises a device-side assertion.
void run(const spmm::EdgeJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
