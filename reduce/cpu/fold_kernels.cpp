// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/cpu/fold_loop.hpp"
#include "reduce/cpu/folds.hpp"
#include "reduce/cpu/narrow_softmax.hpp"
#include "reduce/folds/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

KEYREDUCE_LOOP void run_folds(const FoldJob& job, int threads) {
    const auto* const softmax = std::get_if<SoftmaxJob>(&job);
    const auto* const gradient = std::get_if<SoftmaxGradientJob>(&job);
    if (softmax != nullptr && is_narrow(softmax->rows) && softmax->grad.data == nullptr &&
        softmax->result != SoftmaxJob::Result::logsumexp) {
        run_narrow(*softmax, threads);
    } else if (gradient != nullptr && is_narrow(gradient->rows)) {
        run_narrow(*gradient, threads);
    } else {
        detail::run(FoldEngine{threads}, job);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
