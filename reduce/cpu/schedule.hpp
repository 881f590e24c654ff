#pragma once

// How the work of an engine is cut into tasks. The cuts between rows depend on the mapping and the
// width alone, never on the thread count, so neither does the order of floating-point operations.

#include <cstdint>

#include "reduce/function_ref.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu {

/// The most columns that one task covers. Their carries lie on the stack.
inline constexpr std::int64_t max_task_columns = 8192;

/// A half-open range.
struct Range {
    std::int64_t begin;
    std::int64_t end;

    KEYREDUCE_INLINE std::int64_t size() const { return end - begin; }
};

/// Either a run of whole groups, or one piece of a long group.
struct ReduceTask {
    Range groups;
    Range entries;
    Range columns;
    /// For a piece: room for its carries, one per column of the task. Otherwise null.
    void* carries;
    /// Whether the input is too large for the caches. Prefetching what they hold only costs time.
    bool prefetch;
};

/// The carries that the pieces of one long group left, to be combined in order and stored.
struct MergeTask {
    std::int64_t group;
    Range columns;
    std::int64_t pieces;
    /// The first piece's carries. Those of each next piece lie `width` carries further on.
    void* carries;
};

/// Covers every group and column once with tasks of similar cost, runs them on `threads`, and then
/// merges the long groups. Scratch memory is bounded by a constant of a few megabytes.
void schedule_reduce(const Mapping& mapping, std::int64_t width, int carry_bytes, int threads,
                     FunctionRef<void(const ReduceTask&)> reduce,
                     FunctionRef<void(const MergeTask&)> merge);

/// Covers every row and column once with calls of `map(rows, columns)`, on `threads`.
void schedule_map(std::int64_t rows, std::int64_t width, int threads,
                  FunctionRef<void(Range, Range)> map);

} // namespace keyreduce::detail::cpu
