#pragma once

#include "reduce/cuda/kernels.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cuda {

/// Raises a device-side assertion unless the first `count` ids lie in `[0, ids.rows)`. Ids of the
/// kinds `entry` and `group` are not stored, and need no check.
void assert_ids(const spmm::RowIds& ids, std::int64_t count, Stream stream);

/// As for the jobs of reduce/: the offsets must be valid, and a bad id raises an assertion.
void run(const spmm::EdgeJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
