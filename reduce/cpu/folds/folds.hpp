#pragma once

// Folds on the CPU: their entry points for each instruction set, and how a job is cut into tasks.
// The cuts depend on the sizes and the offsets alone, and never on the number of threads.

#include <cstddef>
#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/folds/jobs.hpp"
#include "reduce/function_ref.hpp"

namespace keyreduce::detail::cpu {

KEYREDUCE_DECLARE_PER_ISA(void run_folds(const FoldJob& job, int threads))
KEYREDUCE_DECLARE_PER_ISA(void run_single(const SingleStatisticJob& job, int threads))

/// Some tiles of either a run of whole groups, or one piece of a long group.
struct FoldTask {
    Range groups;
    Range entries;
    Range tiles;
    /// The passes to make. A piece makes one at a time.
    Range passes;
    /// For a piece, the state of each of the task's tiles. For whole groups it is null.
    void* states;
};

/// The states that the pieces of one long group hold after a pass. They are to be merged and
/// finished, and every piece gets a copy of the outcome.
struct FoldMerge {
    std::int64_t group;
    Range tiles;
    int pass;
    std::int64_t pieces;
    /// The states of the first piece. Those of each further piece lie `stride` states later.
    void* states;
    std::int64_t stride;
};

/// What the schedule has to know of a fold.
struct FoldSizes {
    std::int64_t tiles;
    int passes;
    std::size_t state_bytes;
};

/// Covers every group, tile and pass once with calls of `fold` and `merge`, on `threads`.
void schedule_fold(const GroupedRows& rows, FoldSizes sizes, int threads,
                   FunctionRef<void(const FoldTask&)> fold,
                   FunctionRef<void(const FoldMerge&)> merge);

} // namespace keyreduce::detail::cpu
