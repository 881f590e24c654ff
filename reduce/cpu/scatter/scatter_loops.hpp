#pragma once

// The loops of a scatter and a gather, which are compiled once per instruction set. scatter.cpp
// cuts the work into tasks, and gives them their memory.

#include <cstddef>
#include <cstdint>

#include "reduce/cpu/scatter/scatter.hpp"
#include "reduce/function_ref.hpp"

namespace keyreduce::detail::cpu {

/// A task takes those of some `rows` of one batch that belong to some `groups`.
struct ScatterTask {
    std::int64_t batch;
    Range rows;
    Range groups;
};

/// The index is read and checked for a *stage* of this many rows at a time, with vector
/// instructions. The loops over those rows then need no checks, and do not depend on the type or
/// the strides of the index.
inline constexpr std::int64_t scatter_stage_rows = 256;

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

/// Writes the checked group of each of the task's rows to `groups_of_rows`.
KEYREDUCE_DECLARE_PER_ISA(void read_groups(const ScatterIndex& index, const ScatterTask& task,
                                           std::int64_t groups, std::int64_t* groups_of_rows))

KEYREDUCE_DECLARE_PER_ISA(void gather_rows(const GatherJob& job, std::int64_t batch, Range rows))

/// Writes these rows of a broadcast over a compact mapping. There must be at least one.
KEYREDUCE_DECLARE_PER_ISA(void repeat_rows(const BroadcastJob& job, Range rows))

} // namespace keyreduce::detail::cpu
