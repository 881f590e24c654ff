// Runs the common edge jobs on the loops of edge_loop.hpp. This file is compiled once per
// instruction set, and the macro KEYREDUCE_ISA names that set.

#include "spmm/cpu/kernels.hpp"

// The x86 baseline leaves every job to the general engine: see reduce/cpu/isa.hpp.
#ifdef KEYREDUCE_FEW_LOOPS

bool keyreduce::detail::cpu::KEYREDUCE_ISA::try_edge_loops(const spmm::EdgeJob& /*job*/,
                                                           int /*threads*/) {
    return false;
}

#else

#include "spmm/cpu/edge_tasks.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

template <class Value> bool try_in(const spmm::EdgeJob& job, int threads) {
    const ChosenLoops<Value> loops = LoopChoice<Value>(job).loops();
    if (!loops.found()) {
        return false;
    }
    const Shape shape = job.shape;
    const Range all = job.mapping.entries();
    threads = is_worth_threads<Value>(all.size(), job.mapping.groups, shape) ? threads : 1;
    if (loops.groups == nullptr) {
        schedule_rows(all.size(), shape, threads, [&](Range rows) {
            const Part whole{{0, shape.heads}, {0, shape.width}};
            EdgeTask<Value>(job, loops, whole, all.begin + rows.end)
                .dots({all.begin + rows.begin, all.begin + rows.end});
        });
        return true;
    }
    const auto reduce = [&](const ReduceTask& task) {
        EdgeTask<Value>(job, loops, task.part, task.entries.end).reduce(task);
    };
    const auto merge = [&](const MergeTask& task) {
        const EdgeTotals<Value> totals(job);
        const Range columns = EdgeTask<Value>::columns_of(task.part, shape.width);
        double* const first = static_cast<double*>(task.carries) + columns.begin;
        for (std::int64_t piece = 1; piece < task.pieces; ++piece) {
            totals.carry(first, first + (piece * shape.size()), columns.size(), /*starts=*/false);
        }
        totals.store_carries(task.group, columns, first, job.mapping.count(task.group));
    };
    schedule_reduce(job.mapping, shape, sizeof(double), threads, reduce, merge);
    return true;
}

} // namespace

KEYREDUCE_LOOP bool try_edge_loops(const spmm::EdgeJob& job, int threads) {
    return job.arithmetic == Type::float64 ? try_in<double>(job, threads)
                                           : try_in<float>(job, threads);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA

#endif
