#pragma once

// The edge job on an engine of reduce/, written once for all back ends.

#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/output.hpp"
#include "spmm/jobs.hpp"
#include "spmm/loaders.hpp"

namespace keyreduce::detail::spmm {

/// Calls `body` with a `Product` of these `factors` and this `extra`, if one computes the message
/// of `job`, and says whether it did.
template <class Value, class Engine, int factors, Extra extra, bool narrow_types, class Body>
bool try_product(const EdgeJob& job, Value sign, const Body& body) {
    const Message& message = job.message;
    bool fits = message.count == factors && !job.contested &&
                message.formula == (extra == Extra::gate ? Formula::gate : Formula::mul) &&
                (extra == Extra::scale || (!message.scaled && sign == 1));
    for (int i = 0; fits && i < factors; ++i) {
        fits = !message.operands[i].scalar && message.operands[i].type == message.operands[0].type;
    }
    bool done = false;
    with_type(message.operands[0].type, [&]<class T>() {
        if constexpr (Engine::specialises &&
                      std::is_same_v<std::conditional_t<narrow_types, Arithmetic<T>, T>, Value>) {
            using Loader = Product<T, factors, typename Engine::Guard, extra>;
            done = fits && job.shape.width >= Loader::least_width;
            if (done) {
                body(Loader(job, sign));
            }
        }
    });
    return done;
}

template <class Value, class Engine> void run_in(const Engine& engine, const EdgeJob& job) {
    using Any = AnyMessage<Value, typename Engine::Guard>;
    const Outputs<Value> out{job.out, job.out_stride, job.out_type};
    const auto empty = static_cast<Value>(job.empty);
    // SpMM and relational SpMM, or else whatever the job is.
    const auto with_scaled = [&](Value sign, const auto& body) {
        if (!try_product<Value, Engine, 1, Extra::scale, true>(job, sign, body) &&
            !try_product<Value, Engine, 2, Extra::scale, true>(job, sign, body)) {
            body(Any(job, sign));
        }
    };

    if (job.gather == Gather::each) {
        engine.map(job.mapping, job.shape, Any(job, 1), out);
    } else if (job.gather == Gather::dot) {
        const auto dot = [&](const auto& loader) {
            engine.sum_rows(job.mapping, job.shape, loader,
                            DotSink<Value, typename Engine::Guard>{out, job.out_ids});
        };
        if (!try_product<Value, Engine, 2, Extra::nothing, true>(job, 1, dot) &&
            !try_product<Value, Engine, 3, Extra::nothing, true>(job, 1, dot)) {
            dot(Any(job, 1));
        }
    } else if (job.gather == Gather::sum || job.gather == Gather::mean) {
        const Output<Outputs<Value>, Average, Value> output{
            out, {job.gather == Gather::mean}, empty};
        const auto sum = [&](const auto& loader) {
            engine.template reduce<Sum>(job.mapping, job.shape, loader, output);
        };
        // These two are for gradient blocks, whose row weights are never of a 16-bit type.
        if (!try_product<Value, Engine, 2, Extra::nothing, false>(job, 1, sum) &&
            !try_product<Value, Engine, 2, Extra::gate, false>(job, 1, sum)) {
            with_scaled(1, sum);
        }
    } else {
        const Mirror<Value> mirror(job.gather == Gather::min);
        const Output<Outputs<Value>, Mirror<Value>, Value> output{out, mirror, empty};
        with_scaled(mirror.sign, [&](const auto& loader) {
            engine.template reduce<Max>(job.mapping, job.shape, loader, output);
        });
    }
}

template <class Engine> void run(const Engine& engine, const EdgeJob& job) {
    if (job.arithmetic == Type::float64) {
        run_in<double>(engine, job);
    } else {
        run_in<float>(engine, job);
    }
}

} // namespace keyreduce::detail::spmm
