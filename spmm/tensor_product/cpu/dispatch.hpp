#pragma once

// What the convolution and the contraction share on the way from a job to the vector loops.

#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/cpu/validation.hpp"
#include "spmm/operands.hpp"
#include "spmm/tensor_product/cpu/loops.hpp"

namespace keyreduce::detail::cpu {
KEYREDUCE_DECLARE_PER_ISA(extern const tensor_product::LoopsByType tensor_product_loops)
} // namespace keyreduce::detail::cpu

namespace keyreduce::detail::tensor_product {

/// Calls `body` with the loops for this arithmetic `type` and the instruction set of `kernels`.
template <class Body> void with_loops(Type type, const cpu::Kernels& kernels, Body body) {
    const LoopsByType& loops = KEYREDUCE_OF_ISA(kernels, tensor_product_loops);
    return type == Type::float64 ? body(loops.float64) : body(loops.float32);
}

/// Returns the id of an entry. It throws `std::out_of_range` if that is not a row.
inline std::int64_t id_at(const spmm::RowIds& ids, std::int64_t entry) {
    struct Guard {
        static std::int64_t checked(std::int64_t id, std::int64_t rows) {
            return cpu::checked(id, rows);
        }
    };
    return spmm::row_at<Guard>(ids, entry, 0);
}

} // namespace keyreduce::detail::tensor_product
