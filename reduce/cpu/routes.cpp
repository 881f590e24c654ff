// Picks the loop for each job over a mapping. The first line that fits a job decides, and
// tuning.hpp has the thresholds with their reasons.
//
//   Job                         Rows                              Loop
//   sum, mean, min, max         narrow, mapping not compact       scatter/, by the inverse
//   sum, mean, var, std         see `suits_long_groups`           segment/long_groups_loop.cpp
//   sum, mean, min, max         any                               segment/reduce_loop.hpp
//   broadcast                   narrow                            scatter/
//   broadcast                   any                               segment/map_loop.hpp
//   softmax and its gradient    see `suits_narrow_softmax`        folds/narrow_softmax.hpp
//   any other fold              any                               folds/fold_loop.hpp
//
// A var or std alone, or the gradient of one var, std, min or max, takes that last loop with a fold
// of reduce/folds/single_statistics.hpp, which has fewer accumulators.

#include "reduce/cpu/routes.hpp"

#include <algorithm>
#include <optional>
#include <variant>

#include "reduce/cpu/folds/folds.hpp"
#include "reduce/cpu/grouping/order.hpp"
#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/scatter/scatter_loops.hpp"
#include "reduce/cpu/segment/long_groups.hpp"
#include "reduce/cpu/tuning.hpp"

namespace keyreduce::detail::cpu {
namespace {

ScatterOp scatter_op(Op op) {
    if (is_extreme(op)) {
        return op == Op::min ? ScatterOp::min : ScatterOp::max;
    }
    return op == Op::mean ? ScatterOp::mean : ScatterOp::sum;
}

void route(const ReduceJob& job, const Kernels& kernels, int threads) {
    const Mapping& mapping = job.mapping;
    if (mapping.inverse != nullptr && tuning::is_narrow(job.width) && mapping.groups > 0) {
        const bool counts = job.op == Op::sum && job.type == Type::int32;
        const Type result = job.in_float64 ? Type::float64 : job.type;
        run(ScatterJob{.sizes = {1, mapping.rows, mapping.groups, job.width},
                       .index = {mapping.inverse},
                       .op = scatter_op(job.op),
                       .type = job.type,
                       .values = job.values,
                       .result = counts ? Type::int64 : result,
                       .out = job.out,
                       .empty = job.empty},
            kernels, threads);
    } else if (suits_long_groups(job)) {
        run_long_groups(job, kernels, threads);
    } else {
        check_order({mapping.order}, mapping.rows, kernels, threads);
        kernels.run(job, threads);
    }
}

void route(const BroadcastJob& job, const Kernels& kernels, int threads) {
    const Mapping& mapping = job.mapping;
    if (!tuning::is_narrow(job.width) || job.width == 0) {
        kernels.run(job, threads);
    } else if (mapping.inverse == nullptr) {
        Chunks(mapping.rows, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
            KEYREDUCE_OF_ISA(kernels, repeat_rows)(job, {begin, end});
        });
    } else {
        run(GatherJob{.sizes = {1, mapping.rows, mapping.groups, job.width * job.element_bytes},
                      .index = {mapping.inverse},
                      .reduced = {job.reduced.data, job.reduced.stride * job.element_bytes},
                      .out = job.out},
            kernels, threads);
    }
}

/// Returns the op for which `is_wanted` holds, if there is exactly one. `all` is indexed by `Op`.
template <class T, class Test>
std::optional<Op> only_op(const T (&all)[statistic_count], Test is_wanted) {
    if (std::ranges::count_if(all, is_wanted) != 1) {
        return std::nullopt;
    }
    return static_cast<Op>(std::ranges::find_if(all, is_wanted) - all);
}

/// Returns the same work as a job for one statistic, if `job` asks for only one that has such a
/// fold.
std::optional<SingleStatisticJob> as_single_statistic(const FoldJob& job) {
    if (const auto* const results = std::get_if<StatisticsJob>(&job)) {
        const auto op = only_op(results->out, [](const void* out) { return out != nullptr; });
        if (op && is_variance(*op)) {
            return SingleStatisticJob{.rows = results->rows,
                                      .op = *op,
                                      .out = results->out[static_cast<int>(*op)],
                                      .out_type = results->rows.type,
                                      .empty = results->empty};
        }
    } else if (const auto* const gradient = std::get_if<StatisticsGradientJob>(&job)) {
        const auto op = only_op(gradient->grads, [](Input grad) { return grad.data != nullptr; });
        if (op && (is_variance(*op) || is_extreme(*op))) {
            return SingleStatisticJob{.rows = gradient->rows,
                                      .op = *op,
                                      .out = gradient->out,
                                      .out_type = gradient->out_type,
                                      .grad = gradient->grads[static_cast<int>(*op)]};
        }
    }
    return std::nullopt;
}

void route(const SingleStatisticJob& job, const Kernels& kernels, int threads) {
    const GroupedRows& rows = job.rows;
    const ReduceJob as_sums{rows.mapping, rows.width, rows.type,  job.op,
                            rows.values,  job.out,    {job.empty}};
    if (job.grad.data == nullptr && rows.order.data == nullptr && suits_long_groups(as_sums)) {
        run_long_groups(as_sums, kernels, threads);
    } else {
        KEYREDUCE_OF_ISA(kernels, run_single)(job, threads);
    }
}

} // namespace

void run(const Job& job, const Kernels& kernels, int threads) {
    std::visit([&](const auto& chosen) { route(chosen, kernels, threads); }, job);
}

void run(const FoldJob& job, const Kernels& kernels, int threads) {
    if (const auto single = as_single_statistic(job)) {
        route(*single, kernels, threads);
    } else {
        // The choice of the narrow softmax depends on the instruction set, and so is made in there.
        KEYREDUCE_OF_ISA(kernels, run_folds)(job, threads);
    }
}

} // namespace keyreduce::detail::cpu
