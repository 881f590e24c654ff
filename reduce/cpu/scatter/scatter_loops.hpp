#pragma once

// The loops of a scatter and a gather, which are compiled once per instruction set. scatter.cpp
// cuts the work into tasks, and gives them their memory.

#include <cstddef>
#include <cstdint>

#include "reduce/cpu/scatter/scatter.hpp"
#include "reduce/cpu/tuning.hpp"
#include "reduce/function_ref.hpp"

namespace keyreduce::detail::cpu {

/// A task adds each row r in `rows` of `batch` whose index[r] lies in `groups`.
struct ScatterTask {
    std::int64_t batch;
    Range rows;
    Range groups;
};

/// Reads the groups of a stage of the task's rows into `slots`, counted from the task's first
/// group. If the task has only some of the groups, it keeps only their rows, and lists those in
/// `rows`. It returns the number of rows that it kept.
using ReadStage = std::int64_t (*)(const ScatterJob& job, const ScatterTask& task, Range stage,
                                   std::int64_t* slots, std::int64_t* rows);

/// The accumulators of one piece, for the groups of one task.
struct Accumulators {
    /// One state for each group and column.
    void* states;
    /// The number of rows in each group, or null if the op does not need it.
    std::int64_t* counts;
};

/// Receives a rounding error, with the position of the element that lacks it.
using KeepError = FunctionRef<void(std::int64_t, double)>;

/// The loops for the op and the types of one job.
struct ScatterLoops {
    std::int64_t state_bytes;
    ReadStage read_stage;
    /// Clears the accumulators, and adds the task's rows to them.
    void (*accumulate)(const ScatterJob& job, const ScatterTask& task, ReadStage read_stage,
                       Accumulators into);
    /// Adds the accumulators of a later piece to those of the earlier ones.
    void (*merge)(const ScatterJob& job, std::int64_t groups, Accumulators from, Accumulators into);
    /// Writes the results of that many groups to `out`.
    void (*finish)(const ScatterJob& job, std::int64_t groups, Accumulators from, void* out);
};

KEYREDUCE_DECLARE_PER_ISA(ScatterLoops scatter_loops(const ScatterJob& job))

/// Adds the task's float32 or float64 rows to `sums`, which start at its first group. Each rounding
/// error that could matter goes to `keep_error`, with its position in `sums`.
KEYREDUCE_DECLARE_PER_ISA(void add_in_place(const ScatterJob& job, const ScatterTask& task,
                                            void* sums, const KeepError& keep_error))

/// Copies to each of these rows of `batch` the row of its group.
KEYREDUCE_DECLARE_PER_ISA(void gather_rows(const GatherJob& job, std::int64_t batch, Range rows))

/// Writes these rows of a broadcast over a compact mapping. There must be at least one.
KEYREDUCE_DECLARE_PER_ISA(void repeat_rows(const BroadcastJob& job, Range rows))

} // namespace keyreduce::detail::cpu
