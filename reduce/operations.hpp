#pragma once

// Expresses each job through loaders and combiners, once for all back ends. Every engine provides:
//
//   reduce<Combiner>(mapping, shape, loader, output)
//                Combines the rows of each group into one output row.
//   map(mapping, shape, loader, matrix)
//                Stores one output row for each input row.
//   sum_rows(mapping, shape, loader, sink)
//                Sums over the columns, which gives one number for each input row and head.
//   Guard        Checks the indices that loaders read.
//   specialises  Whether specialised loaders are compiled, at the price of a longer build.
//
// A new reduction gets an `Op` in jobs.hpp and a branch in the `run_one` of `ReduceJob`, and
// of `WeightsJob` if its derivative depends on the values. cpu/kernels.cpp has those of the CPU.

#include <cstdint>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/deviations.hpp"
#include "reduce/jobs.hpp"
#include "reduce/loaders.hpp"
#include "reduce/output.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail {

template <class Stored, class Lane, Per per>
KEYREDUCE_INLINE Load<Stored, Lane, per> load_from(const Input& input) {
    return {{static_cast<const Stored*>(input.data), input.stride}};
}

template <class Stored, class Lane, class Finish>
KEYREDUCE_INLINE Output<Rows<Stored>, Finish, Lane> output_of(const ReduceJob& job, Finish finish) {
    const Lane empty = std::is_integral_v<Lane> ? static_cast<Lane>(job.empty.integer)
                                                : static_cast<Lane>(job.empty.real);
    return {{static_cast<Stored*>(job.out), job.width}, finish, empty};
}

/// Runs a sum or mean that reads `Stored`, adds in `Lane`, and writes `Result`.
template <class Stored, class Lane, class Result, class Engine>
void run_sum_as(const Engine& engine, const ReduceJob& job) {
    engine.template reduce<Sum>(job.mapping, {1, job.width},
                                load_from<Stored, Lane, Per::row>(job.values),
                                output_of<Result, Lane>(job, Average{job.op == Op::mean}));
}

template <class Engine> void run_sum(const Engine& engine, const ReduceJob& job) {
    if (job.in_float64) {
        run_sum_as<float, double, double>(engine, job);
        return;
    }
    with_type(job.type, [&]<class T>() {
        // Integers are added as unsigned numbers, because signed overflow would be undefined.
        using Lane = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Arithmetic<T>>;
        using Result = std::conditional_t<std::is_integral_v<T>, std::int64_t, T>;
        run_sum_as<T, Lane, Result>(engine, job);
    });
}

template <class Engine> void run_extreme(const Engine& engine, const ReduceJob& job) {
    with_type(job.type, [&]<class T>() {
        using Lane = Arithmetic<T>;
        const ReverseOrder<Lane> reverse_order(job.op == Op::min);
        const LoadReversed<T> loader{load_from<T, Lane, Per::row>(job.values), reverse_order};
        engine.template reduce<Max>(job.mapping, {1, job.width}, loader,
                                    output_of<T, Lane>(job, reverse_order));
    });
}

/// Runs successive sums over one matrix of values, with a `Deviation` loader that they share.
template <class Engine> struct DeviationPasses {
    using Loader = Deviation<typename Engine::Guard>;

    const Engine& engine;
    std::int64_t width;
    Loader loader;

    template <class AnyJob>
    DeviationPasses(const Engine& runner, const AnyJob& job)
        : engine(runner), width(job.width), loader{job.mapping,
                                                   {job.values.data, job.values.stride, job.type},
                                                   Loader::Kind::shifted,
                                                   {job.scratch, job.width}} {}

    /// Sums the quantity `kind` over each group, applies `finish`, and stores the result in `out`.
    void reduce(typename Loader::Kind kind, Statistic::Kind finish, void* out,
                Type type = Type::float64, double empty = 0) {
        loader.kind = kind;
        engine.template reduce<Sum>(
            loader.mapping, {1, width}, loader,
            Output<AnyFloats, Statistic, double>{{out, width, type}, {finish}, empty});
    }
};

/// Computes `var = Σ (x - mean)² / n` or `std = sqrt(var)`. The first pass finds the means.
template <class Engine> void run_variance(const Engine& engine, const ReduceJob& job) {
    DeviationPasses<Engine> passes(engine, job);
    using Kind = typename DeviationPasses<Engine>::Loader::Kind;
    passes.reduce(Kind::shifted, Statistic::Kind::mean, job.scratch);
    passes.reduce(Kind::squared, job.op == Op::std ? Statistic::Kind::sigma : Statistic::Kind::mean,
                  job.out, job.type, job.empty.real);
}

template <class Engine> void run_one(const Engine& engine, const ReduceJob& job) {
    if (job.op == Op::sum || job.op == Op::mean) {
        run_sum(engine, job);
    } else if (is_extreme(job.op)) {
        run_extreme(engine, job);
    } else {
        run_variance(engine, job);
    }
}

/// Computes the derivative of a group's result by each of its n rows x:
///
///   var:       2 (x - mean) / n
///   std:       (x - mean) / (n σ), or 0 if σ is 0
///   min, max:  1 / k for each of the k rows that equal the result, and 0 for the others
///
/// The first half of the scratch memory holds each group's centre or extremum. The second half
/// holds its factor, which is 1 / (n σ) or 1 / k.
template <class Engine> void run_one(const Engine& engine, const WeightsJob& job) {
    DeviationPasses<Engine> passes(engine, job);
    using Kind = typename DeviationPasses<Engine>::Loader::Kind;
    auto& loader = passes.loader;
    double* const factors = job.scratch + (job.mapping.groups * job.width);
    if (is_extreme(job.op)) {
        run_extreme(engine,
                    {job.mapping, job.width, job.type, job.op, job.values, job.scratch, {}});
        loader.extremum = job.scratch;
        passes.reduce(Kind::is_extremum, Statistic::Kind::inverse, factors);
    } else {
        passes.reduce(Kind::shifted, Statistic::Kind::mean, job.scratch);
        if (job.op == Op::std) {
            passes.reduce(Kind::squared, Statistic::Kind::inverse_sigma, factors);
        }
        loader.kind = Kind::deviation;
    }
    loader.times_two_over_count = job.op == Op::var;
    loader.factor = {job.op == Op::var ? nullptr : factors, job.width};
    const Type type = job.type == Type::float64 ? Type::float64 : Type::float32;
    engine.map(job.mapping, {1, job.width}, loader,
               AnyRows<float, double>{job.out, job.width, type});
}

template <class Engine> void run_one(const Engine& engine, const BroadcastJob& job) {
    const auto copy = [&]<class Bits>(Bits) {
        engine.map(job.mapping, {1, job.width}, load_from<Bits, Bits, Per::group>(job.reduced),
                   Rows<Bits>{static_cast<Bits*>(job.out), job.width});
    };
    switch (job.element_bytes) {
    case 1:
        return copy(std::uint8_t{});
    case 2:
        return copy(std::uint16_t{});
    case 4:
        return copy(std::uint32_t{});
    default:
        return copy(std::uint64_t{});
    }
}

template <class Engine> void run(const Engine& engine, const Job& job) {
    std::visit([&](const auto& chosen) { run_one(engine, chosen); }, job);
}

} // namespace keyreduce::detail
