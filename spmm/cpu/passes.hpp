#pragma once

#include "reduce/function_ref.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Does `job` as its schedule says, by calling `run` with a job for each tile and partition.
///
/// Those have no schedule. They add their taps, and their dots if they resume, to an array in the
/// order of the entries.
void run_passes(const spmm::EdgeJob& job, int threads, FunctionRef<void(const spmm::EdgeJob&)> run);

} // namespace keyreduce::detail::cpu
