#pragma once

#include "reduce/cpu/kernels.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Runs `job` with the instruction set of `kernels`. The result does not depend on `threads`. The
/// mapping's offsets must be valid; an id that is out of range throws `std::out_of_range`.
void run(const spmm::EdgeJob& job, const Kernels& kernels, int threads);

/// Runs one pass over the edges if a loop of edge_forms.hpp computes it, and returns whether one
/// does.
KEYREDUCE_DECLARE_PER_ISA(bool try_edge_loops(const spmm::EdgeJob& job, int threads))

/// Runs one pass over the edges on the general engine, which takes any job.
KEYREDUCE_DECLARE_PER_ISA(void run_edges(const spmm::EdgeJob& job, int threads))

} // namespace keyreduce::detail::cpu
