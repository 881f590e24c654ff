#include "reduce/cpu/schedule.hpp"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Cuts `[0, size)` into `count` ranges whose lengths differ by one at most, and returns range
/// `index`.
Range share(std::int64_t size, std::int64_t count, std::int64_t index) {
    const auto start = [&](std::int64_t i) {
        return (i * (size / count)) + std::min(i, size % count);
    };
    return {start(index), start(index + 1)};
}

/// A row, cut into parts of similar size. Within a head they start on multiples of 64 columns.
class Parts {
public:
    /// Makes as nearly `wanted` parts as the limits on the size of a part allow.
    explicit Parts(Shape shape, std::int64_t wanted = INT64_MAX)
        : shape_(shape), runs_(std::clamp(wanted, runs_of(shape, tuning::max_task_columns),
                                          runs_of(shape, tuning::fine_columns))),
          cuts_(std::clamp(ceil_div(wanted, runs_), ceil_div(shape.width, tuning::max_task_columns),
                           ceil_div(shape.width, tuning::fine_columns))) {}

    std::int64_t count() const { return runs_ * cuts_; }

    Part operator[](std::int64_t part) const {
        constexpr std::int64_t step = 64;
        const Range steps = share(ceil_div(shape_.width, step), cuts_, part % cuts_);
        return {share(shape_.heads, runs_, part / cuts_),
                {steps.begin * step, std::min(steps.end * step, shape_.width)}};
    }

private:
    /// Returns the number of runs into which the heads must be cut, so that each run has either at
    /// most `columns` columns or a single head.
    static std::int64_t runs_of(Shape shape, std::int64_t columns) {
        return ceil_div(shape.heads,
                        std::clamp<std::int64_t>(columns / shape.width, 1, tuning::max_task_heads));
    }

    Shape shape_;
    std::int64_t runs_;
    std::int64_t cuts_;
};

/// Returns the number of ranges into which `rows` rows are cut, given that each range is also cut
/// into `parts`.
std::int64_t row_ranges(std::int64_t rows, Shape shape, const Parts& parts) {
    const std::int64_t min_rows = ceil_div(
        tuning::min_task_elements, ceil_div(shape.size(), parts.count()) + tuning::row_overhead);
    // Beyond a few tasks, each further one costs more than it gains in balance. The count grows in
    // multiples of four, which divide evenly among the usual numbers of threads.
    const std::int64_t most = rows / min_rows;
    return std::clamp<std::int64_t>(std::min(most, 4 * (1 + (most / 32))), 1,
                                    ceil_div(tuning::max_tasks, parts.count()));
}

std::int64_t map_tasks(std::int64_t rows, Shape shape) {
    const Parts parts(shape);
    return row_ranges(rows, shape, parts) * parts.count();
}

/// Returns the end of the longest run of groups that starts at `first` and costs at most `budget`.
/// The cost of a group is its number of rows, plus `group_cost` for its output.
std::int64_t end_of_run(const Mapping& mapping, std::int64_t first, std::int64_t budget,
                        std::int64_t group_cost) {
    std::int64_t low = first;
    std::int64_t high = std::min(mapping.groups, first + budget) + 1;
    while (high - low > 1) {
        const std::int64_t middle = low + ((high - low) / 2);
        const std::int64_t cost =
            mapping.offsets[middle] - mapping.offsets[first] + ((middle - first) * group_cost);
        (cost <= budget ? low : high) = middle;
    }
    return low;
}

} // namespace

TaskList cut_into_tasks(const Mapping& mapping, std::int64_t budget, std::int64_t group_cost) {
    TaskList result;
    for (std::int64_t group = 0; group < mapping.groups;) {
        const std::int64_t start = mapping.offsets[group];
        const std::int64_t count = mapping.count(group);
        if (count <= budget) {
            const std::int64_t end =
                std::max(end_of_run(mapping, group, budget, group_cost), group + 1);
            result.spans.push_back({{group, end}, {start, mapping.offsets[end]}, -1});
            group = end;
            continue;
        }
        const std::int64_t pieces = ceil_div(count, budget);
        result.long_groups.push_back({group, {result.pieces, result.pieces + pieces}});
        for (std::int64_t piece = 0; piece < pieces; ++piece) {
            const Range part = share(count, pieces, piece);
            result.spans.push_back(
                {{group, group + 1}, {start + part.begin, start + part.end}, result.pieces++});
        }
        ++group;
    }
    return result;
}

void schedule_reduce(const Mapping& mapping, Shape shape, int carry_bytes, int threads,
                     FunctionRef<void(const ReduceTask&)> reduce,
                     FunctionRef<void(const MergeTask&)> merge) {
    const std::int64_t width = shape.size();
    if (mapping.groups == 0 || width == 0) {
        return;
    }
    const std::int64_t cost = mapping.entries().size() + mapping.groups;
    const TaskList work =
        cut_into_tasks(mapping, ceil_div(cost, row_ranges(cost, shape, Parts(shape))), 1);
    // Memory is read fastest in long runs, so rows are cut only as far as is needed to give each
    // thread several tasks.
    const Parts parts(shape,
                      ceil_div<std::int64_t>(8 * std::int64_t{threads}, std::ssize(work.spans)));
    const auto scratch = std::make_unique_for_overwrite<std::byte[]>(
        static_cast<std::size_t>(work.pieces * width * carry_bytes));
    const auto carries = [&](std::int64_t piece) {
        return piece < 0 ? nullptr : scratch.get() + (piece * width * carry_bytes);
    };

    parallel_tasks(std::ssize(work.spans) * parts.count(), threads, [&](std::int64_t task) {
        const Span& span = work.spans[task / parts.count()];
        reduce({span.groups, span.entries, parts[task % parts.count()], carries(span.piece),
                mapping.rows > tuning::cached_elements / width});
    });
    const int merging_threads = work.pieces * width < tuning::min_task_elements ? 1 : threads;
    parallel_tasks(
        std::ssize(work.long_groups) * parts.count(), merging_threads, [&](std::int64_t task) {
            const auto& [group, pieces] = work.long_groups[task / parts.count()];
            merge({group, parts[task % parts.count()], pieces.size(), carries(pieces.begin)});
        });
}

void schedule_rows(std::int64_t rows, Shape shape, int threads, FunctionRef<void(Range)> visit) {
    if (rows == 0 || shape.size() == 0) {
        return;
    }
    const std::int64_t tasks = std::min(rows, map_tasks(rows, shape));
    parallel_tasks(tasks, threads, [&](std::int64_t task) { visit(share(rows, tasks, task)); });
}

void schedule_map(std::int64_t rows, Shape shape, int threads, FunctionRef<void(Range, Part)> map) {
    if (rows == 0 || shape.size() == 0) {
        return;
    }
    // Tasks take whole rows if there are enough rows, so that each task writes one range of memory.
    if (rows >= map_tasks(rows, shape)) {
        schedule_rows(rows, shape, threads,
                      [&](Range range) { map(range, {{0, shape.heads}, {0, shape.width}}); });
    } else {
        const Parts parts(shape);
        parallel_tasks(parts.count(), threads,
                       [&](std::int64_t part) { map({0, rows}, parts[part]); });
    }
}

} // namespace keyreduce::detail::cpu
