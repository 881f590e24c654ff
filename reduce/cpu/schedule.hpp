#pragma once

// How the work of an engine is cut into tasks. The cuts between rows depend on the mapping and the
// width alone, never on the thread count, so neither does the order of floating-point operations.

#include <cstdint>
#include <vector>

#include "reduce/cpu/tuning.hpp"
#include "reduce/function_ref.hpp"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cpu {

/// A part of a row: the same columns of each of some heads.
struct Part {
    Range heads;
    Range columns;
};

/// A task reduces one part of the columns, for either a run of whole groups or one piece of a long
/// group.
struct ReduceTask {
    Range groups;
    Range entries;
    Part part;
    /// For a piece of a long group, this is a whole row of carries, of which the task fills its
    /// part. For whole groups it is null.
    void* carries;
    /// Whether the input is too large for the caches. Prefetching a cached input only costs time.
    bool prefetch;
};

/// The carries that the pieces of one long group left, to be combined in order and stored.
struct MergeTask {
    std::int64_t group;
    Part part;
    std::int64_t pieces;
    /// The carries, with one row for each piece.
    void* carries;
};

/// The rows of a task: either a run of whole groups, or one piece of a long group.
struct Span {
    Range groups;
    Range entries;
    /// The index among all pieces, or -1 for a run of whole groups.
    std::int64_t piece;
};

struct LongGroup {
    std::int64_t group;
    Range pieces;
};

struct TaskList {
    std::vector<Span> spans;
    std::vector<LongGroup> long_groups;
    std::int64_t pieces = 0;
};

/// Cuts the entries of `mapping` into spans that each cost about `budget`. An entry costs 1, and a
/// group costs `group_cost` more. A group with more than `budget` entries is cut into pieces.
TaskList cut_into_tasks(const Mapping& mapping, std::int64_t budget, std::int64_t group_cost);

/// Covers every group and column once with tasks of similar cost, runs them on `threads`, and then
/// merges the long groups. Scratch memory is bounded by a constant of a few megabytes.
void schedule_reduce(const Mapping& mapping, Shape shape, int carry_bytes, int threads,
                     FunctionRef<void(const ReduceTask&)> reduce,
                     FunctionRef<void(const MergeTask&)> merge);

/// Covers every row and column once with calls of `map(rows, part)`, on `threads`.
void schedule_map(std::int64_t rows, Shape shape, int threads, FunctionRef<void(Range, Part)> map);

/// Covers every row once with calls of `visit(rows)`, on `threads`. It never cuts a row.
void schedule_rows(std::int64_t rows, Shape shape, int threads, FunctionRef<void(Range)> visit);

} // namespace keyreduce::detail::cpu
