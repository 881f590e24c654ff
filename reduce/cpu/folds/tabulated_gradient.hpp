#pragma once

// The loop of a `TabulatedGradientJob`. Include this header only in files that are compiled once
// per instruction set.

#include <cstdint>

#include "reduce/cpu/folds/fold_loop.hpp"
#include "reduce/cpu/folds/folds.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Stores `factors = grad / divisors` for these groups, or 0 where the divisor is 0.
template <class Lane>
KEYREDUCE_LOOP void divide_gradient(const TabulatedGradientJob& job, Range groups) {
    const std::int64_t width = job.rows.width;
    const Lane* const divisors =
        static_cast<const Lane*>(job.table) + (job.rows.mapping.groups * width);
    auto* const factors = static_cast<Lane*>(job.scratch);
    for (std::int64_t group = groups.begin; group < groups.end; ++group) {
        const float* const grad =
            static_cast<const float*>(job.grad.data) + (group * job.grad.stride);
        KEYREDUCE_VECTORISE()
        for (std::int64_t column = 0; column < width; ++column) {
            const Lane divisor = divisors[(group * width) + column];
            const Lane factor = grad[column] / divisor;
            factors[(group * width) + column] = divisor == 0 ? 0 : factor;
        }
    }
}

/// Stores the gradient of `rows`, by the formula of the `Fold` that has filled the table.
template <class Fold, class Tile>
KEYREDUCE_LOOP void store_gradient(const TabulatedGradientJob& job, Range rows) {
    using Lane = Fold::Value;
    using Values = RegisterTile<Lane, Tile>;
    // The table is prefetched from the shared cache, and the values from memory, which is further.
    constexpr std::int64_t table_distance = 8;
    constexpr std::int64_t values_distance = 32;
    const std::int64_t width = job.rows.width;
    const std::int64_t groups = job.rows.mapping.groups;
    const IdArray inverse = job.rows.inverse;
    const Rows<const float> values{static_cast<const float*>(job.rows.values.data),
                                   job.rows.values.stride};
    const Rows<const Lane> centres{static_cast<const Lane*>(job.table), width};
    const Rows<const Lane> factors{static_cast<const Lane*>(job.scratch), width};
    const Rows<float> out{static_cast<float*>(job.out), width};
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        const std::int64_t group = checked(inverse[row], groups);
        const std::int64_t ahead = lesser(row + table_distance, rows.end - 1);
        const std::int64_t later = checked(inverse[ahead], groups);
        for (std::int64_t tile = 0; tile < Tile::count(width); ++tile) {
            Tile at({0, width}, tile);
            Fetch<Tile>{at}(values[lesser(row + values_distance, rows.end - 1)]);
            Fetch<Tile>{at}(centres[later]);
            Fetch<Tile>{at}(factors[later]);
            Fold::weight(load_pack<Values>(values, row, 0, at), Values::load(centres[group], at),
                         Values::load(factors[group], at))
                .store(out[row], at);
        }
    }
}

template <class Fold> void run_tabulated_as(const TabulatedGradientJob& job, int threads) {
    using Lane = Fold::Value;
    const Shape shape{1, job.rows.width};
    schedule_rows(job.rows.mapping.groups, shape, threads,
                  [&](Range groups) { divide_gradient<Lane>(job, groups); });
    with_fold_tile<Lane>(shape.width, [&]<class Tile>() {
        schedule_rows(job.rows.mapping.rows, shape, threads,
                      [&](Range rows) { store_gradient<Fold, Tile>(job, rows); });
    });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
