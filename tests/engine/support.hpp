#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "reduce/folds/jobs.hpp"
#include "reduce/jobs.hpp"
#include "spmm/jobs.hpp"
#include "spmm/tensor_product/contraction.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::testing {

using Integers = std::vector<std::int64_t>;

/// An engine that runs jobs on host memory: one instruction set of the CPU, or the emulated GPU.
struct TestEngine {
    std::string name;
    std::function<void(const Job&)> run;
    std::function<void(const spmm::EdgeJob&)> run_edges{};
    std::function<void(const tensor_product::ConvolutionJob&)> convolve{};
    std::function<void(const tensor_product::ContractionJob&)> contract{};
    std::function<void(const FoldJob&)> run_folds{};
};

/// Returns the engines that this test program checks.
std::vector<TestEngine> engines();

/// A mapping that is built naively from the group of each row.
struct OwnedMapping {
    Integers offsets;
    Integers order;
    Integers inverse;

    OwnedMapping(Integers index, std::int64_t groups)
        : offsets(groups + 1), order(index.size()), inverse(std::move(index)) {
        for (const std::int64_t group : inverse) {
            ++offsets[group + 1];
        }
        std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, {}, [&](std::int64_t row) { return inverse[row]; });
    }

    /// Returns the mapping, which is compact if the rows are sorted by group.
    Mapping view() const {
        const bool sorted = std::ranges::is_sorted(inverse);
        return {std::ssize(order), std::ssize(offsets) - 1, offsets.data(),
                sorted ? nullptr : order.data(), sorted ? nullptr : inverse.data()};
    }
};

class Random {
public:
    explicit Random(std::uint64_t seed) : engine_(seed) {}

    std::int64_t between(std::int64_t least, std::int64_t most) {
        return std::uniform_int_distribution(least, most)(engine_);
    }

    template <class T = std::int64_t>
    std::vector<T> many(std::int64_t count, std::int64_t least, std::int64_t most) {
        std::vector<T> result(count);
        std::ranges::generate(result, [&] { return static_cast<T>(between(least, most)); });
        return result;
    }

private:
    std::mt19937_64 engine_;
};

inline GroupedRows grouped_rows(const Mapping& mapping, Type type, const void* values,
                                std::int64_t width) {
    return {.mapping = {mapping.rows, mapping.groups, mapping.offsets},
            .order = {mapping.order},
            .inverse = {mapping.inverse},
            .width = width,
            .type = type,
            .values = {values, width}};
}

/// Runs a reduction of dense rows.
template <class Out, class In>
std::vector<Out> reduced(const TestEngine& engine, const Mapping& mapping, Type type,
                         const std::vector<In>& values, std::int64_t width, int empty = 0,
                         Op op = Op::sum) {
    std::vector<Out> out(mapping.groups * width);
    if (is_variance(op)) {
        StatisticsJob job{.rows = grouped_rows(mapping, type, values.data(), width),
                          .empty = static_cast<double>(empty)};
        job.out[static_cast<int>(op)] = out.data();
        engine.run_folds(job);
        return out;
    }
    engine.run(ReduceJob{.mapping = mapping,
                         .width = width,
                         .type = type,
                         .op = op,
                         .values = {values.data(), width},
                         .out = out.data(),
                         .empty = {static_cast<double>(empty), empty}});
    return out;
}

} // namespace keyreduce::detail::testing
