#pragma once

// The entry to the CPU engine for jobs over a mapping. routes.cpp picks the loop for each.

#include "reduce/cpu/kernels.hpp"
#include "reduce/folds/jobs.hpp"
#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Runs a job with the instruction set of `kernels`. The result does not depend on `threads`. The
/// mapping's offsets must be valid. An order or inverse that is damaged throws `std::out_of_range`,
/// if the job's loop reads it.
void run(const Job& job, const Kernels& kernels, int threads);
void run(const FoldJob& job, const Kernels& kernels, int threads);

} // namespace keyreduce::detail::cpu
