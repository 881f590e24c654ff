#include "reduce/cpu/folds/folds.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <stdexcept>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/schedule.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Scratch memory comes in these units, which are aligned for every vector.
struct alignas(64) CacheLine {
    std::byte bytes[64];
};

/// Returns the number of ranges into which `rows` rows are cut, given that each is cut into `parts`
/// too. A fold does more with a row than a sum does, so its tasks can be smaller.
std::int64_t fold_ranges(std::int64_t rows, std::int64_t width, std::int64_t parts) {
    constexpr std::int64_t min_elements = 16384;
    constexpr std::int64_t row_overhead = 8;
    constexpr std::int64_t most_tasks = 128;
    return std::clamp<std::int64_t>(rows / ceil_div(min_elements, (width / parts) + row_overhead),
                                    1, ceil_div(most_tasks, parts));
}

/// Throws if the order, whose entries are in range, names some row twice. A fold would then leave
/// another row of its output unwritten. The check compares the sums of the rows and of their
/// squares with those of a permutation, which no edit of one or two entries can deceive.
void check_permutation(const GroupedRows& rows, int threads) {
    std::atomic<std::uint64_t> sum = 0;
    std::atomic<std::uint64_t> squares = 0;
    const Chunks chunks(rows.mapping.rows, threads);
    chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        rows.order.with_pointer([&](const auto* order) {
            std::uint64_t own_sum = 0;
            std::uint64_t own_squares = 0;
            for (std::int64_t entry = begin; entry < end; ++entry) {
                const auto row = static_cast<std::uint64_t>(order[entry]);
                const auto place = static_cast<std::uint64_t>(entry);
                own_sum += row - place;
                own_squares += (row - place) * (row + place);
            }
            sum += own_sum;
            squares += own_squares;
        });
    });
    if (sum != 0 || squares != 0) {
        throw std::out_of_range("its order names some row twice");
    }
}

/// Returns a job for the gradient of var, std, min or max, if `job` asks for no other.
std::optional<SingleStatisticJob> as_single_statistic(const FoldJob& job) {
    const auto* const gradient = std::get_if<StatisticsGradientJob>(&job);
    const auto is_given = [](const Input& grad) { return grad.data != nullptr; };
    if (gradient == nullptr || std::ranges::count_if(gradient->grads, is_given) != 1) {
        return std::nullopt;
    }
    const Input* const grad = std::ranges::find_if(gradient->grads, is_given);
    const auto op = static_cast<Op>(grad - gradient->grads);
    if (op == Op::sum || op == Op::mean) {
        return std::nullopt;
    }
    return SingleStatisticJob{.rows = gradient->rows,
                              .op = op,
                              .gives_weights = true,
                              .out = gradient->out,
                              .out_type = gradient->rows.type,
                              .grad = *grad};
}

} // namespace

void run(const SingleStatisticJob& job, const Kernels& kernels, int threads) {
    KEYREDUCE_OF_ISA(kernels, run_single)(job, threads);
}

void run(const TabulatedGradientJob& job, const Kernels& kernels, int threads) {
    KEYREDUCE_OF_ISA(kernels, run_tabulated)(job, threads);
}

void run(const FoldJob& job, const Kernels& kernels, int threads) {
    if (const auto single = as_single_statistic(job)) {
        run(*single, kernels, threads);
    } else {
        KEYREDUCE_OF_ISA(kernels, run_folds)(job, threads);
    }
}

void schedule_fold(const GroupedRows& rows, FoldSizes sizes, int threads,
                   FunctionRef<void(const FoldTask&)> fold,
                   FunctionRef<void(const FoldMerge&)> merge) {
    // The parts have similar sizes. The last tile of a row, which overlaps the one before it, is
    // therefore never alone in its task.
    const std::int64_t parts = ceil_div(sizes.tiles, max_fold_tiles);
    const auto tiles_of = [&](std::int64_t task) {
        const std::int64_t part = task % parts;
        return Range{part * sizes.tiles / parts, (part + 1) * sizes.tiles / parts};
    };
    // A shorter piece would hold more bytes of states than it reads.
    constexpr std::int64_t min_budget = 256;
    const std::int64_t cost = rows.mapping.rows + rows.mapping.groups;
    const TaskList work = cut_into_tasks(
        rows.mapping, std::max(ceil_div(cost, fold_ranges(cost, rows.width, parts)), min_budget),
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
    // Only a fold of several passes can store rows.
    if (sizes.passes > 1 && rows.order.data != nullptr) {
        check_permutation(rows, threads);
    }
}

} // namespace keyreduce::detail::cpu
