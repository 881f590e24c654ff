#pragma once

// The loops that only the CPU has, for the rest of torch_ops/. They run on torch's threads, with
// the instruction set that the back end uses. No other folder includes a header of reduce/cpu/.

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/scatter/scatter.hpp"
#include "reduce/cpu/scatter/winners.hpp"
#include "reduce/cpu/tuning.hpp"

namespace keyreduce::detail::host {

using cpu::advanced;
using cpu::bytes_per_group;
using cpu::GatherJob;
using cpu::place_winners;
using cpu::ScatterIndex;
using cpu::ScatterJob;
using cpu::ScatterOp;
using cpu::ScatterSizes;
using cpu::take_winners;
using cpu::Winners;
using cpu::tuning::is_mostly_empty;
using cpu::tuning::is_narrow;

/// Returns the number of threads that a loop may use now.
int threads();

/// Lets Ctrl-C stop long work. This library does not link to Python, so this calls an operator that
/// does nothing, and for which the Python package registers a kernel. Python handles pending
/// signals when that kernel starts, and a `KeyboardInterrupt` passes through here.
void check_signals();

/// Returns whether these loops serve `tensor`. They do not where the tests send the CPU's tensors
/// to emulated CUDA kernels.
bool has_loops_for(const at::Tensor& tensor);

/// Runs a job. An id that names no group throws `std::out_of_range`, unless the result is empty.
void run(const ScatterJob& job);
void run(const GatherJob& job);

/// Returns whether the contiguous int64 `offsets`, of which there must be at least one, ascend from
/// 0 to `rows`.
bool are_valid_offsets(const at::Tensor& offsets, std::int64_t rows);

} // namespace keyreduce::detail::host
