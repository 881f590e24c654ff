#include "reduce/cpu/scatter/scatter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <vector>

#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/scatter/numbering.hpp"
#include "reduce/cpu/scatter/scatter_loops.hpp"
#include "reduce/cpu/tuning.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Cuts `[0, size)` into `count` ranges of about equal length, and returns range `index`.
Range part_of(std::int64_t size, std::int64_t count, std::int64_t index) {
    return {size * index / count, size * (index + 1) / count};
}

std::int64_t pieces_of(const ScatterSizes& sizes) {
    return tuning::scatter_pieces(sizes.batches, sizes.rows, sizes.groups, sizes.width);
}

/// Returns how many threads `elements` keep busy.
std::int64_t useful_threads(std::int64_t elements, int threads) {
    return std::clamp<std::int64_t>(elements / tuning::min_task_elements, 1, std::max(threads, 1));
}

/// Returns into how many ranges the groups are cut, so that all threads have work although there
/// are only `tasks` otherwise. Every range reads the whole index. A group gets its rows in the same
/// order however this turns out, so it may depend on the number of threads.
std::int64_t group_ranges(const ScatterSizes& sizes, std::int64_t tasks, int threads) {
    return ceil_div(useful_threads(sizes.batches * sizes.groups * sizes.width, threads), tasks);
}

/// Calls `visit(batches, groups)` in parallel, for ranges that cover both.
void each_part(const ScatterSizes& sizes, int threads, FunctionRef<void(Range, Range)> visit) {
    const std::int64_t elements = sizes.batches * (sizes.rows + sizes.groups) * sizes.width;
    const std::int64_t runs = std::min(sizes.batches, useful_threads(elements, threads));
    const std::int64_t ranges = std::min(group_ranges(sizes, runs, threads), sizes.groups);
    parallel_tasks(runs * ranges, threads, [&](std::int64_t task) {
        visit(part_of(sizes.batches, runs, task / ranges),
              part_of(sizes.groups, ranges, task % ranges));
    });
}

std::int64_t result_row_bytes(const ScatterJob& job) {
    return job.sizes.width * element_bytes(job.result);
}

void* result_row(const ScatterJob& job, std::int64_t batch, std::int64_t group) {
    return advanced(job.out, ((batch * job.sizes.groups) + group) * result_row_bytes(job));
}

/// Returns whether the op needs the number of rows in each group. It does not if an untouched
/// accumulator already gives the result of an empty group.
bool needs_counts(const ScatterJob& job) {
    switch (job.op) {
    case ScatterOp::sum:
        return std::bit_cast<std::uint64_t>(job.empty.real) != 0;
    case ScatterOp::prod:
        return job.empty.real != 1;
    case ScatterOp::argmin:
    case ScatterOp::argmax:
        return false;
    default:
        return true;
    }
}

/// The memory for `sets` sets of accumulators, each for the same number of groups.
class AccumulatorSets {
public:
    AccumulatorSets(const ScatterJob& job, const ScatterLoops& loops, std::int64_t sets,
                    std::int64_t groups)
        : counted_(needs_counts(job)), row_bytes_(job.sizes.width * loops.state_bytes),
          counts_at_(whole_lines(groups * row_bytes_)),
          set_bytes_(counts_at_ + (counted_ ? whole_lines(groups * 8) : 0)) {
        const auto bytes = static_cast<std::size_t>(sets * set_bytes_);
        std::size_t space = bytes + line;
        memory_ = std::make_unique_for_overwrite<std::byte[]>(space);
        start_ = memory_.get();
        std::align(line, bytes, start_, space);
        advise_huge_pages(start_, bytes);
    }

    /// Returns the accumulators of a set, from `group` on.
    Accumulators at(std::int64_t set, std::int64_t group) const {
        void* const first = advanced(start_, set * set_bytes_);
        auto* const counts = static_cast<std::int64_t*>(advanced(first, counts_at_));
        return {advanced(first, group * row_bytes_), counted_ ? counts + group : nullptr};
    }

private:
    /// Different threads write to different sets, which must therefore share no cache line.
    static constexpr std::int64_t line = 64;
    static std::int64_t whole_lines(std::int64_t bytes) { return ceil_div(bytes, line) * line; }

    bool counted_;
    std::int64_t row_bytes_;
    std::int64_t counts_at_;
    std::int64_t set_bytes_;
    std::unique_ptr<std::byte[]> memory_;
    void* start_ = nullptr;
};

/// Runs a job whose batches each form a single piece.
void run_whole(const ScatterJob& job, const ScatterLoops& loops, int threads) {
    each_part(job.sizes, threads, [&](Range batches, Range groups) {
        const AccumulatorSets own(job, loops, 1, groups.size());
        for (std::int64_t batch = batches.begin; batch < batches.end; ++batch) {
            loops.accumulate(job, {batch, {0, job.sizes.rows}, groups}, loops.read_stage,
                             own.at(0, 0));
            loops.finish(job, groups.size(), own.at(0, 0), result_row(job, batch, groups.begin));
        }
    });
}

/// Runs a job whose batches are each cut into `pieces` ranges of rows, and merges those in order.
void run_in_pieces(const ScatterJob& job, const ScatterLoops& loops, std::int64_t pieces,
                   int threads) {
    const ScatterSizes& sizes = job.sizes;
    const std::int64_t sets = sizes.batches * pieces;
    const AccumulatorSets all(job, loops, sets, sizes.groups);
    const std::int64_t ranges = std::min(group_ranges(sizes, sets, threads), sizes.groups);
    parallel_tasks(sets * ranges, threads, [&](std::int64_t task) {
        const std::int64_t set = task / ranges;
        const Range groups = part_of(sizes.groups, ranges, task % ranges);
        loops.accumulate(job, {set / pieces, part_of(sizes.rows, pieces, set % pieces), groups},
                         loops.read_stage, all.at(set, groups.begin));
    });
    const std::int64_t chunks = std::clamp<std::int64_t>(
        sizes.groups * sizes.width / tuning::scatter_merge_elements, 1, sizes.groups);
    const bool shared = useful_threads(sets * sizes.groups * sizes.width, threads) > 1;
    parallel_tasks(sizes.batches * chunks, shared ? threads : 1, [&](std::int64_t task) {
        const std::int64_t batch = task / chunks;
        const Range groups = part_of(sizes.groups, chunks, task % chunks);
        const Accumulators totals = all.at(batch * pieces, groups.begin);
        for (std::int64_t piece = 1; piece < pieces; ++piece) {
            loops.merge(job, groups.size(), all.at((batch * pieces) + piece, groups.begin), totals);
        }
        loops.finish(job, groups.size(), totals, result_row(job, batch, groups.begin));
    });
}

/// Returns whether the job is a plain sum of floats with few rows per group.
bool runs_in_place(const ScatterJob& job) {
    return job.op == ScatterOp::sum && (job.type == Type::float32 || job.type == Type::float64) &&
           job.result == job.type && !needs_counts(job) &&
           tuning::adds_in_place(job.sizes.rows, job.sizes.groups);
}

/// Sums floats straight into the result, and then adds the rounding errors that could matter.
template <class T> void run_in_place(const ScatterJob& job, const Kernels& kernels, int threads) {
    each_part(job.sizes, threads, [&](Range batches, Range groups) {
        for (std::int64_t batch = batches.begin; batch < batches.end; ++batch) {
            auto* const sums = static_cast<T*>(result_row(job, batch, groups.begin));
            std::fill_n(sums, groups.size() * job.sizes.width, T{});
            Numbering positions;
            std::vector<double> errors;
            const auto keep_error = [&](std::int64_t position, double error) {
                // A sum that has become infinite needs no correction.
                if (std::isfinite(error)) {
                    const std::int64_t number = positions(position);
                    errors.resize(positions.ids().size());
                    errors[number] += error;
                }
            };
            KEYREDUCE_OF_ISA(kernels, add_in_place)
            (job, {batch, {0, job.sizes.rows}, groups}, sums, keep_error);
            for (std::size_t number = 0; number < errors.size(); ++number) {
                T& sum = sums[positions.ids()[number]];
                sum = static_cast<T>(sum + errors[number]);
            }
        }
    });
}

} // namespace

void run(const ScatterJob& job, const Kernels& kernels, int threads) {
    const auto [batches, rows, groups, width] = job.sizes;
    if (batches == 0 || groups == 0 || width == 0) {
        return;
    }
    if (runs_in_place(job)) {
        (job.type == Type::float32 ? run_in_place<float> : run_in_place<double>)(job, kernels,
                                                                                 threads);
        return;
    }
    const ScatterLoops loops = KEYREDUCE_OF_ISA(kernels, scatter_loops)(job);
    if (const std::int64_t pieces = pieces_of(job.sizes); pieces > 1) {
        run_in_pieces(job, loops, pieces, threads);
    } else {
        run_whole(job, loops, threads);
    }
}

void run(const GatherJob& job, const Kernels& kernels, int threads) {
    const std::int64_t rows = job.sizes.rows;
    const std::int64_t all = job.sizes.batches * rows;
    if (all == 0 || job.sizes.width == 0) {
        return;
    }
    const std::int64_t tasks =
        useful_threads(all * ceil_div<std::int64_t>(job.sizes.width, 4), threads);
    parallel_tasks(tasks, threads, [&](std::int64_t task) {
        const Range part = part_of(all, tasks, task);
        for (std::int64_t batch = part.begin / rows; batch * rows < part.end; ++batch) {
            const std::int64_t first = batch * rows;
            KEYREDUCE_OF_ISA(kernels, gather_rows)
            (job, batch,
             {std::max<std::int64_t>(part.begin - first, 0), std::min(part.end - first, rows)});
        }
    });
}

double bytes_per_group(const ScatterJob& job) {
    const ScatterSizes& sizes = job.sizes;
    const std::int64_t results = sizes.batches * result_row_bytes(job);
    if (results == 0 || sizes.groups == 0 || runs_in_place(job)) {
        return static_cast<double>(results);
    }
    // A state takes at most 16 bytes, and a count 8.
    return static_cast<double>(results + (pieces_of(sizes) * ((16 * sizes.width) + 8)));
}

} // namespace keyreduce::detail::cpu
