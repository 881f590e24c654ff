#pragma once

// Runs an edge job on an engine from reduce/, by choosing a loader, a combiner and an output. This
// choice is written once for all back ends.

#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/output.hpp"
#include "spmm/jobs.hpp"
#include "spmm/loaders.hpp"

namespace keyreduce::detail::spmm {

/// Looks for a `Product` of `factors` operands that computes the formula of the job's message. If
/// one fits, this calls `body.operator()<Factors>()` with that type and returns true.
///
/// `zero_weight_masks` asks for the formula `masked_mul` instead of `mul`. `narrow_types` says
/// whether kernels for 16-bit operands are compiled too.
template <class Value, class Engine, int factors, bool zero_weight_masks = false,
          bool narrow_types = true, class Body>
bool try_product(const EdgeJob& job, const Body& body) {
    bool done = false;
    with_type(job.message.operands[0].type, [&]<class T>() {
        if constexpr (Engine::specialises &&
                      std::is_same_v<std::conditional_t<narrow_types, Arithmetic<T>, T>, Value>) {
            using Factors = Product<T, factors, typename Engine::Guard, zero_weight_masks>;
            done = !job.masked && Factors::fits(job.message) &&
                   job.shape.width >= Factors::least_width;
            if (done) {
                body.template operator()<Factors>();
            }
        }
    });
    return done;
}

/// Does what `try_product` does, for the messages of SpMM (one factor) and of relational SpMM
/// (two).
template <class Value, class Engine, class Body>
bool try_spmm(const EdgeJob& job, const Body& body) {
    return try_product<Value, Engine, 1>(job, body) || try_product<Value, Engine, 2>(job, body);
}

/// The step of `run` that a back end can override. CUDA uses this default, and the CPU has
/// `CpuPolicy` in spmm/cpu/kernels.cpp.
struct DefaultPolicy {
    /// Returns the output through which the engine stores the job's results.
    template <class Combiner, class Output>
    static Output output_for(const EdgeJob& /*job*/, const Output& output) {
        return output;
    }
};

/// Runs a job whose arithmetic type is `Value`. Each aggregation tries its specialised loaders
/// first, and falls back on `AnyMessage`.
template <class Value, class Policy, class Engine>
void run_in(const Engine& engine, const EdgeJob& job) {
    using Guard = typename Engine::Guard;
    using Any = AnyMessage<Value, Guard>;
    const Outputs<Value> out{job.out, job.out_stride, job.out_type};
    const auto empty = static_cast<Value>(job.empty);

    if (job.aggregation == Aggregation::none) {
        engine.map(job.mapping, job.shape, Any(job, 1), out);
    } else if (job.aggregation == Aggregation::dot) {
        const auto dot = [&](const auto& loader) {
            engine.sum_rows(job.mapping, job.shape, loader,
                            DotSink<Value, Guard>{out, job.out_ids, job.accumulate});
        };
        const auto unscaled = [&]<class Factors>() { dot(Factors(job, job.message.operands)); };
        if (!try_product<Value, Engine, 2>(job, unscaled) &&
            !try_product<Value, Engine, 3>(job, unscaled)) {
            dot(Any(job, 1));
        }
    } else if (job.aggregation == Aggregation::sum || job.aggregation == Aggregation::mean) {
        const auto output = Policy::template output_for<Sum>(
            job, Output<Outputs<Value>, Average, Value>{
                     out, {job.aggregation == Aggregation::mean}, empty});
        const auto sum = [&](const auto& loader) {
            engine.template reduce<Sum>(job.mapping, job.shape, loader, output);
        };
        // The two unscaled products serve gradient blocks, whose row weights never have a 16-bit
        // type.
        const auto unscaled = [&]<class Factors>() { sum(Factors(job, job.message.operands)); };
        const bool done =
            !job.message.scaled &&
            (try_product<Value, Engine, 2, /*zero_weight_masks=*/false, /*narrow_types=*/false>(
                 job, unscaled) ||
             try_product<Value, Engine, 2, /*zero_weight_masks=*/true, /*narrow_types=*/false>(
                 job, unscaled));
        const auto scaled = [&]<class Factors>() { sum(Scaled<Factors, Guard>(job, job.message)); };
        if (!done && !try_spmm<Value, Engine>(job, scaled)) {
            sum(Any(job, 1));
        }
    } else {
        // A min runs as a max, since min(x) = -max(-x). The loader and the output both apply the
        // sign.
        const ReverseOrder<Value> reverse_order(job.aggregation == Aggregation::min);
        const auto output = Policy::template output_for<Max>(
            job, Output<Outputs<Value>, ReverseOrder<Value>, Value>{out, reverse_order, empty});
        const auto max = [&](const auto& loader) {
            engine.template reduce<Max>(job.mapping, job.shape, loader, output);
        };
        const auto scaled = [&]<class Factors>() {
            max(Scaled<Factors, Guard, /*signs=*/true>(job, job.message, reverse_order.sign));
        };
        if (!try_spmm<Value, Engine>(job, scaled)) {
            max(Any(job, reverse_order.sign));
        }
    }
}

/// Runs `job`. An engine cannot fuse a dot with a sum, so the job's fused dot gets a second
/// traversal.
template <class Policy = DefaultPolicy, class Engine>
void run(const Engine& engine, const EdgeJob& job) {
    EdgeJob part = job;
    part.fused_dot = {};
    // The two traversals share one call in a loop, so that the kernels are inlined only once.
    for (int turn = 0; turn <= (job.fused_dot.out != nullptr ? 1 : 0); ++turn) {
        if (turn == 1) {
            part = unfused_dot(job);
        }
        if (job.arithmetic == Type::float64) {
            run_in<double, Policy>(engine, part);
        } else {
            run_in<float, Policy>(engine, part);
        }
    }
}

} // namespace keyreduce::detail::spmm
