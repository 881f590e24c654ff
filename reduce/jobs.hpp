#pragma once

// The jobs that a back end can run, with their element types erased. All outputs are contiguous.

#include <cstdint>
#include <variant>

#include "reduce/mapping.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail {

/// A matrix whose rows are dense and lie `stride` elements apart.
struct Input {
    const void* data = nullptr;
    std::int64_t stride = 0;
};

enum class Op : std::uint8_t { sum, mean, var, std, min, max };

constexpr bool is_extreme(Op op) { return op == Op::min || op == Op::max; }
constexpr bool is_variance(Op op) { return op == Op::var || op == Op::std; }

/// A number, given both for floating-point results and for integer results.
struct Number {
    double real = 0;
    std::int64_t integer = 0;
};

/// Reduces the rows of each group to their sum, mean, min or max, in `out[group]`. The result has
/// the type of the values. Integers have no mean, and their sum is an int64 that wraps around on
/// overflow. Var and std are a `StatisticsJob` (folds/jobs.hpp).
struct ReduceJob {
    Mapping mapping;
    std::int64_t width = 0;
    Type type = Type::float32;
    Op op = Op::sum;
    Input values;
    void* out = nullptr;
    /// The value that fills the output row of a group without rows.
    Number empty;
    /// Whether float32 values are added in float64, with `out` in float64 too. Only sum and mean
    /// support this.
    bool in_float64 = false;
};

/// Copies `out[row] = reduced[group of row]`, bit for bit. That is the gradient of a sum.
struct BroadcastJob {
    Mapping mapping;
    std::int64_t width = 0;
    /// The size of an element, which must be 1, 2, 4 or 8.
    int element_bytes = 0;
    Input reduced;
    void* out = nullptr;
};

using Job = std::variant<ReduceJob, BroadcastJob>;

} // namespace keyreduce::detail
