#pragma once

// Folds on the CPU: how a job reaches an instruction set, and how it is cut into tasks. The cuts
// depend on the sizes and the offsets alone, and never on the number of threads.

#include <cstddef>
#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/folds/jobs.hpp"
#include "reduce/function_ref.hpp"

namespace keyreduce::detail::cpu {

/// Runs `job` with the instruction set of `kernels`. The mapping's offsets must be valid. An entry
/// of its order or inverse that is out of range throws `std::out_of_range`.
void run(const FoldJob& job, const Kernels& kernels, int threads);

/// Computes the gradient of float32 rows from the table of a `SingleStatisticJob`. The mapping must
/// have an inverse.
///
/// A fold would read the rows once more for their statistics, and store one group after another. If
/// the rows are scattered, each of those stores must first fetch its cache line. This job takes the
/// rows in the order of memory instead.
struct TabulatedGradientJob {
    GroupedRows rows;
    Op op = Op::var;
    const void* table = nullptr;
    Input grad;
    /// Room for one half of the table.
    void* scratch = nullptr;
    void* out = nullptr;
};

void run(const SingleStatisticJob& job, const Kernels& kernels, int threads);
void run(const TabulatedGradientJob& job, const Kernels& kernels, int threads);

KEYREDUCE_DECLARE_PER_ISA(void run_tabulated(const TabulatedGradientJob& job, int threads))
KEYREDUCE_DECLARE_PER_ISA(void run_folds(const FoldJob& job, int threads))
KEYREDUCE_DECLARE_PER_ISA(void run_single(const SingleStatisticJob& job, int threads))

/// The greatest number of tiles of columns in one task, whose states then fit the nearest cache.
inline constexpr std::int64_t max_fold_tiles = 16;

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
