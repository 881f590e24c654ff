#pragma once

// The primitive `_contract`. It gives partial derivatives of ∂ⁿF/∂xⁿ [v_1, …, v_n], where F(x, W,
// g) is the polynomial that spmm/tensor_product/contraction.hpp defines.

#include <array>
#include <bitset>
#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

struct Contraction {
    /// x, W and g. Saved programs hold these numbers, as the bits of `differentiated`.
    enum Variable : std::uint8_t { features, weights, cotangent };
    static constexpr std::size_t variable_count = 3;
    using Variables = std::bitset<variable_count>;
    using PerVariable = std::array<at::Tensor, variable_count>;

    std::vector<at::Tensor> polynomial;
    at::Tensor species;
    /// The cotangent is undefined, or ignored, if only the derivative by it is taken.
    PerVariable values;
    std::vector<at::Tensor> directions;
    Variables differentiated;

    bool reads_cotangent() const { return differentiated[features] || differentiated[weights]; }
    /// Returns the operator's `operands`: x, W, then g if it is read, and then the directions.
    std::vector<at::Tensor> operands() const;

    /// The way back from the operator's arguments. It checks all metadata.
    static Contraction parse(at::TensorList polynomial, const at::Tensor& species,
                             at::TensorList operands, std::int64_t differentiated);
};

/// Calls the primitive through the dispatcher.
Contraction::PerVariable differentiate(const Contraction& contraction);

} // namespace keyreduce::detail
