#include "reduce/cpu/folds/folds.hpp"

#include <algorithm>
#include <memory>

#include "reduce/cpu/grouping/order.hpp"
#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/schedule.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Scratch memory comes in these units, which are aligned for every vector.
struct alignas(64) CacheLine {
    std::byte bytes[64];
};

/// Returns the number of ranges into which `rows` rows are cut, given that each is cut into `parts`
/// too.
std::int64_t fold_ranges(std::int64_t rows, std::int64_t width, std::int64_t parts) {
    return std::clamp<std::int64_t>(
        rows / ceil_div(tuning::min_task_elements, (width / parts) + tuning::fold_row_overhead), 1,
        ceil_div(tuning::max_fold_tasks, parts));
}

} // namespace

void schedule_fold(const GroupedRows& rows, FoldSizes sizes, int threads,
                   FunctionRef<void(const FoldTask&)> fold,
                   FunctionRef<void(const FoldMerge&)> merge) {
    check_order(rows.order, rows.mapping.rows, kernels(), threads);
    // The parts have similar sizes. The last tile of a row, which overlaps the one before it, is
    // therefore never alone in its task.
    const std::int64_t parts = ceil_div(sizes.tiles, tuning::max_fold_tiles);
    const auto tiles_of = [&](std::int64_t task) {
        const std::int64_t part = task % parts;
        return Range{part * sizes.tiles / parts, (part + 1) * sizes.tiles / parts};
    };
    const std::int64_t cost = rows.mapping.rows + rows.mapping.groups;
    const TaskList work = cut_into_tasks(
        rows.mapping,
        std::max(ceil_div(cost, fold_ranges(cost, rows.width, parts)), tuning::min_fold_piece_rows),
        1);
    const auto state_bytes = static_cast<std::int64_t>(sizes.state_bytes);
    const auto scratch = std::make_unique_for_overwrite<CacheLine[]>(static_cast<std::size_t>(
        ceil_div<std::int64_t>(work.pieces * sizes.tiles * state_bytes, sizeof(CacheLine))));
    const auto states = [&](std::int64_t piece, Range tiles) -> void* {
        return reinterpret_cast<std::byte*>(scratch.get()) +
               (((piece * sizes.tiles) + tiles.begin) * state_bytes);
    };

    // Whole groups make all their passes in the first round. Only pieces need the later rounds.
    for (int pass = 0; pass < (work.pieces > 0 ? sizes.passes : 1); ++pass) {
        parallel_tasks(std::ssize(work.spans) * parts, threads, [&](std::int64_t task) {
            const Span& span = work.spans[task / parts];
            const Range tiles = tiles_of(task);
            if (span.piece >= 0) {
                fold({span.groups,
                      span.entries,
                      tiles,
                      {pass, pass + 1},
                      states(span.piece, tiles)});
            } else if (pass == 0) {
                fold({span.groups, span.entries, tiles, {0, sizes.passes}, nullptr});
            }
        });
        parallel_tasks(std::ssize(work.long_groups) * parts, threads, [&](std::int64_t task) {
            const auto& [group, pieces] = work.long_groups[task / parts];
            const Range tiles = tiles_of(task);
            merge({group, tiles, pass, pieces.size(), states(pieces.begin, tiles), sizes.tiles});
        });
    }
}

} // namespace keyreduce::detail::cpu
