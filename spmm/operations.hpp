#pragma once

// The edge job on an engine of reduce/, written once for all back ends.

#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/output.hpp"
#include "spmm/jobs.hpp"
#include "spmm/loaders.hpp"

namespace keyreduce::detail::spmm {

/// The number of factors, if `Product` can compute the message. Otherwise 0.
KEYREDUCE_INLINE int plain_factors(const EdgeJob& job) {
    const Message& message = job.message;
    bool plain = message.formula == Formula::mul && !job.contested;
    for (int i = 0; i < message.count; ++i) {
        const Operand& operand = message.operands[i];
        plain = plain && !operand.scalar && operand.type == message.operands[0].type;
    }
    return plain ? message.count : 0;
}

/// Calls `body` with the fastest loader for `job`. `Product` is compiled for `fewest` factors and
/// for one more.
template <class Value, class Engine, int fewest, bool with_scale, class Body>
void with_loader(const EdgeJob& job, Value sign, const Body& body) {
    using Guard = typename Engine::Guard;
    const int factors = with_scale || !job.message.scaled ? plain_factors(job) : 0;
    bool done = false;
    const auto try_type = [&]<class T>() {
        if constexpr (Engine::specialises && std::is_same_v<Arithmetic<T>, Value>) {
            using Fewer = Product<T, fewest, Guard, with_scale>;
            done = job.shape.width >= Fewer::least_width;
            if (done && factors == fewest) {
                body(Fewer(job, sign));
            } else if (done) {
                body(Product<T, fewest + 1, Guard, with_scale>(job, sign));
            }
        }
    };
    if (factors == fewest || factors == fewest + 1) {
        with_type(job.message.operands[0].type, try_type);
    }
    if (!done) {
        body(AnyMessage<Value, Guard>(job, sign));
    }
}

template <class Value, class Engine> void run_in(const Engine& engine, const EdgeJob& job) {
    using Guard = typename Engine::Guard;
    const Outputs<Value> out{job.out, job.out_stride, job.out_type};
    const auto reduce = [&]<class Combiner, class Finish>(Combiner, Finish finish, Value sign) {
        const Output<Outputs<Value>, Finish, Value> output{out, finish,
                                                           static_cast<Value>(job.empty)};
        with_loader<Value, Engine, 1, true>(job, sign, [&](const auto& loader) {
            engine.template reduce<Combiner>(job.mapping, job.shape, loader, output);
        });
    };
    if (job.gather == Gather::each) {
        engine.map(job.mapping, job.shape, AnyMessage<Value, Guard>(job, 1), out);
    } else if (job.gather == Gather::dot) {
        with_loader<Value, Engine, 2, false>(job, 1, [&](const auto& loader) {
            engine.sum_rows(job.mapping, job.shape, loader,
                            DotSink<Value, Guard>{out, job.out_ids});
        });
    } else if (job.gather == Gather::sum || job.gather == Gather::mean) {
        reduce(Sum{}, Average{job.gather == Gather::mean}, 1);
    } else {
        const Mirror<Value> mirror(job.gather == Gather::min);
        reduce(Max{}, mirror, mirror.sign);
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
