#pragma once

// Expresses a `ReduceJob` through loaders and combiners, once for all back ends. Every engine
// provides:
//
//   reduce<Combiner>(mapping, shape, loader, output)
//                Combines the rows of each group into one output row.
//   map(mapping, shape, loader, matrix)
//                Stores one output row for each input row.
//   sum_rows(mapping, shape, loader, sink)
//                Sums over the columns, which gives one number for each input row and head.
//   Guard        Checks the indices that loaders read.
//   specialises  Whether specialised loaders are compiled, at the price of a longer build.

#include <cstdint>
#include <type_traits>

#include "reduce/combiners.hpp"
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

template <class Engine> void run_one(const Engine& engine, const ReduceJob& job) {
    if (is_extreme(job.op)) {
        run_extreme(engine, job);
    } else {
        run_sum(engine, job);
    }
}

} // namespace keyreduce::detail
