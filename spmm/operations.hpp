#pragma once

// The edge job on an engine of reduce/, written once for all back ends.

#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/output.hpp"
#include "spmm/jobs.hpp"
#include "spmm/loaders.hpp"

namespace keyreduce::detail::spmm {

/// Calls `body.operator()<Factors>()` with the `Product` that computes the formula of the job's
/// message, if there is one, and says whether it did.
template <class Value, class Engine, int factors, bool gates = false, bool narrow_types = true,
          class Body>
bool try_product(const EdgeJob& job, const Body& body) {
    bool done = false;
    with_type(job.message.operands[0].type, [&]<class T>() {
        if constexpr (Engine::specialises &&
                      std::is_same_v<std::conditional_t<narrow_types, Arithmetic<T>, T>, Value>) {
            using Factors = Product<T, factors, typename Engine::Guard, gates>;
            done = !job.contested && Factors::fits(job.message) &&
                   job.shape.width >= Factors::least_width;
            if (done) {
                body.template operator()<Factors>();
            }
        }
    });
    return done;
}

/// The same for the products of SpMM and relational SpMM.
template <class Value, class Engine, class Body>
bool try_spmm(const EdgeJob& job, const Body& body) {
    return try_product<Value, Engine, 1>(job, body) || try_product<Value, Engine, 2>(job, body);
}

/// What a back end may do in its own way.
struct Defaults {
    /// Calls `sum` with a fast loader for the job, if there is one, and says whether it did.
    template <class Value, class Engine, class Body>
    static bool try_sum(const EdgeJob& job, const Body& sum) {
        return try_spmm<Value, Engine>(job, [&]<class Factors>() {
            sum(Scaled<Factors, typename Engine::Guard>(job, job.message));
        });
    }

    /// Whether that loader also computes the job's tap.
    static bool takes_tap(const EdgeJob& /*job*/) { return false; }

    template <class Combiner, class Output>
    static Output output_for(const EdgeJob& /*job*/, const Output& output) {
        return output;
    }
};

template <class Value, class Ways, class Engine>
void run_in(const Engine& engine, const EdgeJob& job) {
    using Guard = typename Engine::Guard;
    using Any = AnyMessage<Value, Guard>;
    const Outputs<Value> out{job.out, job.out_stride, job.out_type};
    const auto empty = static_cast<Value>(job.empty);

    if (job.gather == Gather::each) {
        engine.map(job.mapping, job.shape, Any(job, 1), out);
    } else if (job.gather == Gather::dot) {
        const auto dot = [&](const auto& loader) {
            engine.sum_rows(job.mapping, job.shape, loader,
                            DotSink<Value, Guard>{out, job.out_ids, job.resumes});
        };
        const auto plain = [&]<class Factors>() { dot(Factors(job, job.message.operands)); };
        if (!try_product<Value, Engine, 2>(job, plain) &&
            !try_product<Value, Engine, 3>(job, plain)) {
            dot(Any(job, 1));
        }
    } else if (job.gather == Gather::sum || job.gather == Gather::mean) {
        const auto output = Ways::template output_for<Sum>(
            job, Output<Outputs<Value>, Average, Value>{out, {job.gather == Gather::mean}, empty});
        const auto sum = [&](const auto& loader) {
            engine.template reduce<Sum>(job.mapping, job.shape, loader, output);
        };
        // These two are for gradient blocks, whose row weights are never of a 16-bit type.
        const auto plain = [&]<class Factors>() { sum(Factors(job, job.message.operands)); };
        const bool done = !job.message.scaled && job.tap.out == nullptr &&
                          (try_product<Value, Engine, 2, false, false>(job, plain) ||
                           try_product<Value, Engine, 2, true, false>(job, plain));
        if (!done && !Ways::template try_sum<Value, Engine>(job, sum)) {
            sum(Any(job, 1));
        }
    } else {
        const Mirror<Value> mirror(job.gather == Gather::min);
        const auto output = Ways::template output_for<Max>(
            job, Output<Outputs<Value>, Mirror<Value>, Value>{out, mirror, empty});
        const auto max = [&](const auto& loader) {
            engine.template reduce<Max>(job.mapping, job.shape, loader, output);
        };
        const auto scaled = [&]<class Factors>() {
            max(Scaled<Factors, Guard, true>(job, job.message, mirror.sign));
        };
        if (!try_spmm<Value, Engine>(job, scaled)) {
            max(Any(job, mirror.sign));
        }
    }
}

template <class Ways = Defaults, class Engine> void run(const Engine& engine, const EdgeJob& job) {
    const bool apart = job.tap.out != nullptr && !Ways::takes_tap(job);
    EdgeJob part = job;
    part.tap = apart ? Tap{} : job.tap;
    // A loop, so that the kernels are inlined once.
    for (int turn = 0; turn <= (apart ? 1 : 0); ++turn) {
        if (turn == 1) {
            part = tap_alone(job);
            // A tap adds to the dots of earlier tiles.
            part.resumes = true;
        }
        if (job.arithmetic == Type::float64) {
            run_in<double, Ways>(engine, part);
        } else {
            run_in<float, Ways>(engine, part);
        }
    }
}

} // namespace keyreduce::detail::spmm
