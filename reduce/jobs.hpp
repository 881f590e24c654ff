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

/// `out[group] = sum of values[row]` over the rows of each group. Integers are summed as int64,
/// and wrap around.
struct ReduceJob {
    Mapping mapping;
    std::int64_t width = 0;
    Type type = Type::float32;
    Input values;
    void* out = nullptr;
    /// One element of the output's type, in host memory: the result of a group without rows.
    const void* empty = nullptr;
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

using Job = std::variant<ReduceJob, BroadcastJob>;

} // namespace keyreduce::detail
