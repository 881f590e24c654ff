#pragma once

// What a back end can be asked to do, with the types erased. Outputs are dense.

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

/// A number in both of the forms that a result can have.
struct Number {
    double real = 0;
    std::int64_t integer = 0;
};

/// `out[group] = op of values[row]` over the rows of each group, in the type of the values.
/// Integers have only min, max and sum, which gives int64 and wraps around.
struct ReduceJob {
    Mapping mapping;
    std::int64_t width = 0;
    Type type = Type::float32;
    Op op = Op::sum;
    Input values;
    void* out = nullptr;
    /// The result of a group without rows.
    Number empty;
    /// For var and std: `groups * width` elements.
    double* scratch = nullptr;
    /// Whether float32 values are added in float64, and `out` is float64. For sum and mean only.
    bool in_float64 = false;
};

/// `out[row]` = the derivative of var, std, min or max of its group by `values[row]`. It is
/// float64 for float64 values, and float32 for the other floats.
struct WeightsJob {
    Mapping mapping;
    std::int64_t width = 0;
    Type type = Type::float32;
    Op op = Op::var;
    Input values;
    void* out = nullptr;
    /// `2 * groups * width` elements.
    double* scratch = nullptr;
};

/// `out[row] = reduced[group of row]`, bit for bit.
struct BroadcastJob {
    Mapping mapping;
    std::int64_t width = 0;
    /// 1, 2, 4 or 8.
    int element_bytes = 0;
    Input reduced;
    void* out = nullptr;
};

using Job = std::variant<ReduceJob, WeightsJob, BroadcastJob>;

} // namespace keyreduce::detail
