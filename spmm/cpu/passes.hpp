#pragma once

#include "reduce/function_ref.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Carries out the schedule of `job`, by calling `run` with one smaller job for each column tile
/// and each partition.
///
/// The smaller jobs have no schedule. If there are several tiles, each adds its dots to an array
/// that is in the order of the entries.
void run_passes(const spmm::EdgeJob& job, int threads, FunctionRef<void(const spmm::EdgeJob&)> run);

} // namespace keyreduce::detail::cpu
