#pragma once

// Reductions by an index that do not sort. A *scatter* reads the rows in their own order, and adds
// each to the accumulator of its group. A *gather* is its transpose. They serve narrow rows
// (tuning.hpp). A scatter has two loops, both in scatter_loops.cpp:
//
// - `add_in_place` adds straight into the result. It takes a sum of float32 or float64 into the
//   same type, with an `empty` of 0 and fewer than two rows per group. The rounding errors that
//   could matter go to a hash table, and are added at the end.
// - `accumulate` takes every other job, and keeps accumulators for all groups (scatter_rules.hpp).
//   A long input is cut into pieces with accumulators of their own, which are merged in order.
//
// If there are fewer pieces than threads, each thread takes a range of the groups and skips the
// other rows. A group still gets its rows in the same order, so no bit depends on the number of
// threads.

#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// The group of each row of each batch, in int32 or int64. Strides count elements, and may be 0.
struct ScatterIndex {
    const void* data = nullptr;
    Type type = Type::int64;
    std::int64_t batch_stride = 0;
    std::int64_t row_stride = 1;
    /// A matrix that has an id for each element is treated as one long column, and this is the
    /// number of columns of that matrix. Row `r` is then in group `id * period + r % period`.
    std::int64_t period = 1;
};

/// Each of the batches is a problem of its own, with these numbers of rows, groups and columns.
struct ScatterSizes {
    std::int64_t batches = 1;
    std::int64_t rows = 0;
    std::int64_t groups = 0;
    std::int64_t width = 1;
};

enum class ScatterOp : std::uint8_t { sum, mean, prod, min, max, argmin, argmax };

/// Reduces `values [batches, rows, width]` into the contiguous `out [batches, groups, width]`.
///
/// Integers have no mean. Argmin and argmax give the first row that wins or holds NaN, divided by
/// the period of the index.
struct ScatterJob {
    ScatterSizes sizes;
    ScatterIndex index;
    ScatterOp op = ScatterOp::sum;
    Type type = Type::float32;
    Input values;
    std::int64_t batch_stride = 0;
    /// This is int64 for argmin, argmax and a sum or product of integers. A sum or mean of float32
    /// may choose float64. Otherwise it is `type`.
    Type result = Type::float32;
    void* out = nullptr;
    /// The result of a group without rows.
    Number empty;
};

/// Copies `out[batch, row] = reduced[batch, group of row]`, bit for bit, into a contiguous `out`.
/// The width and the strides of `reduced` count bytes.
struct GatherJob {
    ScatterSizes sizes;
    ScatterIndex index;
    Input reduced;
    std::int64_t batch_stride = 0;
    void* out = nullptr;
};

/// Runs a job. The result does not depend on `threads`. An id that names no group throws
/// `std::out_of_range`, unless the result is empty.
void run(const ScatterJob& job, const Kernels& kernels, int threads);
void run(const GatherJob& job, const Kernels& kernels, int threads);

/// Returns about how much memory `run` takes for each group: for its results in all batches, and
/// for its accumulators.
double bytes_per_group(const ScatterJob& job);

} // namespace keyreduce::detail::cpu
