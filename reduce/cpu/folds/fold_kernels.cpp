// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/cpu/folds/fold_loop.hpp"
#include "reduce/cpu/folds/folds.hpp"
#include "reduce/cpu/folds/narrow_softmax.hpp"
#include "reduce/folds/operations.hpp"
#include "reduce/folds/single_statistics.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

/// Returns whether these rows are left to AVX2. A fold's widest tile starts above one vector.
[[maybe_unused]] bool is_left_to_avx2(const GroupedRows& rows, std::int64_t lane_bytes = 8) {
    return !tuning::needs_avx512(rows.width - 1, lane_bytes);
}

/// Runs the job if it is a softmax of narrow rows, or its gradient.
bool run_if_narrow([[maybe_unused]] const FoldJob& job, [[maybe_unused]] int threads) {
    if constexpr (!few_loops) {
        const auto* const softmax = std::get_if<SoftmaxJob>(&job);
        const auto* const gradient = std::get_if<SoftmaxGradientJob>(&job);
        if (softmax != nullptr && suits_narrow_softmax(softmax->rows) &&
            softmax->grad.data == nullptr && softmax->result != SoftmaxJob::Result::logsumexp) {
            run_narrow(*softmax, threads);
            return true;
        }
        if (gradient != nullptr && suits_narrow_softmax(gradient->rows)) {
            run_narrow(*gradient, threads);
            return true;
        }
    }
    return false;
}

} // namespace

KEYREDUCE_LOOP void run_folds(const FoldJob& job, int threads) {
    if (run_if_narrow(job, threads)) {
        return;
    }
    if constexpr (borrows_from_avx2) {
        if (std::visit([](const auto& chosen) { return is_left_to_avx2(chosen.rows); }, job)) {
            return avx2::run_folds(job, threads);
        }
    }
    detail::run(FoldEngine{threads}, job);
}

KEYREDUCE_LOOP void run_single(const SingleStatisticJob& job, int threads) {
    const bool compares_floats = is_extreme(job.op) && job.rows.type != Type::float64;
    if constexpr (borrows_from_avx2) {
        if (is_left_to_avx2(job.rows, compares_floats ? 4 : 8)) {
            return avx2::run_single(job, threads);
        }
    }
    const FoldEngine engine{threads};
    if (compares_floats) {
        return engine.fold(job.rows, Extreme32(job));
    }
    if (is_extreme(job.op)) {
        return engine.fold(job.rows, Extreme64(job));
    }
    if constexpr (!few_loops) {
        constexpr int lanes = register_bytes / sizeof(double);
        if (tuning::has_long_variance_tiles(job.rows.width, lanes)) {
            return engine.fold_with<Tile<lanes, 4, true>>(job.rows, Variance(job));
        }
    }
    engine.fold(job.rows, Variance(job));
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
