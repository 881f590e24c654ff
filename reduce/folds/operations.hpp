#pragma once

// Expresses each `FoldJob` as a fold, once for all back ends. An engine provides `fold(rows,
// fold)`.

#include <cstdint>
#include <variant>

#include "reduce/folds/jobs.hpp"
#include "reduce/folds/position.hpp"
#include "reduce/folds/product.hpp"
#include "reduce/folds/softmax.hpp"
#include "reduce/folds/statistics.hpp"

namespace keyreduce::detail {

KEYREDUCE_INLINE bool holds_integers(const GroupedRows& rows) {
    return rows.type == Type::int32 || rows.type == Type::int64;
}

template <class Engine> void run_fold(const Engine& engine, const StatisticsJob& job) {
    engine.fold(job.rows, Statistics(job));
}

template <class Engine> void run_fold(const Engine& engine, const StatisticsGradientJob& job) {
    engine.fold(job.rows, StatisticsGradient(job));
}

template <class Engine> void run_fold(const Engine& engine, const SoftmaxJob& job) {
    engine.fold(job.rows, Softmax(job));
}

template <class Engine> void run_fold(const Engine& engine, const SoftmaxGradientJob& job) {
    engine.fold(job.rows, SoftmaxGradient(job));
}

template <class Engine> void run_fold(const Engine& engine, const ProductJob& job) {
    const GroupedRows& rows = job.rows;
    if (holds_integers(rows)) {
        // Integers are multiplied as unsigned numbers, because signed overflow would be undefined.
        using Fold = Product<AnyConstIntegers, std::uint64_t, Rows<std::int64_t>>;
        engine.fold(rows, Fold(rows, {static_cast<std::int64_t*>(job.out), rows.width},
                               static_cast<std::uint64_t>(job.empty.integer)));
    } else {
        using Fold = Product<AnyConstFloats, double, AnyFloats>;
        engine.fold(rows, Fold(rows, {job.out, rows.width, rows.type}, job.empty.real));
    }
}

template <class Engine> void run_fold(const Engine& engine, const ProductWeightsJob& job) {
    engine.fold(job.rows, ProductWeights(job));
}

template <class Engine> void run_fold(const Engine& engine, const PositionJob& job) {
    if (holds_integers(job.rows)) {
        engine.fold(job.rows, Position<AnyConstIntegers, std::int64_t>(job));
    } else {
        engine.fold(job.rows, Position<AnyConstFloats, double>(job));
    }
}

template <class Engine> void run(const Engine& engine, const FoldJob& job) {
    std::visit([&](const auto& chosen) { run_fold(engine, chosen); }, job);
}

} // namespace keyreduce::detail
