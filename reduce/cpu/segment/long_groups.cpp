#include "reduce/cpu/segment/long_groups.hpp"

#include <cmath>
#include <numeric>
#include <vector>

#include "reduce/cpu/schedule.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Sums `term_of(group)` over each group, and calls `store(group, sum, count)`. A group without
/// rows has the count 0.
template <class TermOf, class Store>
void sum_groups(const ReduceJob& job, const Kernels& kernels, int threads, TermOf term_of,
                Store store) {
    const Mapping& mapping = job.mapping;
    auto& sum_of_run = KEYREDUCE_OF_ISA(kernels, sum_of_run);
    const auto reduce = [&](const ReduceTask& task) {
        if (task.carries != nullptr) {
            // A cut within a group moves back to a multiple of 16 rows, which keeps loads aligned.
            const std::int64_t group = task.groups.begin;
            const auto aligned = [&](std::int64_t cut) {
                return cut == mapping.offsets[group + 1]
                           ? cut
                           : greater(cut / 16 * 16, mapping.offsets[group]);
            };
            *static_cast<double*>(task.carries) = sum_of_run(
                job, {aligned(task.entries.begin), aligned(task.entries.end)}, term_of(group));
            return;
        }
        for (std::int64_t group = task.groups.begin; group < task.groups.end; ++group) {
            const Range rows{mapping.offsets[group], mapping.offsets[group + 1]};
            store(group, rows.size() > 0 ? sum_of_run(job, rows, term_of(group)) : 0, rows.size());
        }
    };
    const auto merge = [&](const MergeTask& task) {
        const auto* const pieces = static_cast<const double*>(task.carries);
        store(task.group, std::accumulate(pieces, pieces + task.pieces, 0.0),
              mapping.count(task.group));
    };
    schedule_reduce(mapping, {1, 1}, sizeof(double), threads, reduce, merge);
}

} // namespace

bool suits_long_groups(const ReduceJob& job) {
    return job.mapping.order == nullptr && job.width == 1 && job.values.stride == 1 &&
           (job.type == Type::float32 || job.type == Type::float64) && !is_extreme(job.op) &&
           tuning::has_long_groups(job.mapping.rows, job.mapping.groups);
}

void run_long_groups(const ReduceJob& job, const Kernels& kernels, int threads) {
    const auto store_result = [&](std::int64_t group, double sum, std::int64_t count) {
        double result = job.empty.real;
        if (count > 0) {
            result = job.op == Op::sum ? sum : sum / static_cast<double>(count);
            result = job.op == Op::std ? std::sqrt(result) : result;
        }
        if (job.type == Type::float64 || job.in_float64) {
            static_cast<double*>(job.out)[group] = result;
        } else {
            static_cast<float*>(job.out)[group] = static_cast<float>(result);
        }
    };
    if (job.op == Op::sum || job.op == Op::mean) {
        const Term term{job.in_float64 ? Term::Kind::shifted : Term::Kind::value};
        sum_groups(job, kernels, threads, [&](std::int64_t) { return term; }, store_result);
        return;
    }
    // var = Σ ((x - shift) - centre)² / n, where the shift is the first number of the group, and a
    // first pass finds the centre as the mean of x - shift. A large mean then causes no
    // cancellation, and a constant group gives exactly 0.
    const auto shift_of = [&](std::int64_t group) -> double {
        const std::int64_t row = job.mapping.offsets[group];
        return job.type == Type::float64 ? static_cast<const double*>(job.values.data)[row]
                                         : static_cast<const float*>(job.values.data)[row];
    };
    std::vector<double> centres(job.mapping.groups);
    sum_groups(
        job, kernels, threads,
        [&](std::int64_t group) { return Term{Term::Kind::shifted, shift_of(group)}; },
        [&](std::int64_t group, double sum, std::int64_t count) {
            centres[group] = count > 0 ? sum / static_cast<double>(count) : 0;
        });
    sum_groups(
        job, kernels, threads,
        [&](std::int64_t group) {
            return Term{Term::Kind::squared, shift_of(group), centres[group]};
        },
        store_result);
}

} // namespace keyreduce::detail::cpu
