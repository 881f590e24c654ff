#pragma once

// The primitive `_convolve`. It gives partial derivatives of a sum of terms T(x, y, z, w), where T
// is the form that spmm/tensor_product/jobs.hpp defines. Its own derivatives are again such sums.

#include <array>
#include <bitset>
#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/tensor_product/jobs.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

using Slots = std::bitset<tensor_product::slot_count>;
/// A tensor for each slot. It is undefined for a slot that has none.
using TensorPerSlot = std::array<at::Tensor, tensor_product::slot_count>;

struct ConvolutionTerm {
    /// The position among the operands for each slot, or -1 for a slot that is not read.
    std::array<std::int64_t, tensor_product::slot_count> operands;
    /// The slots by which the term is differentiated.
    Slots differentiated;

    /// Returns whether a derivative needs the operand in `slot`.
    bool reads(std::size_t slot) const { return Slots(differentiated).reset(slot).any(); }
};

struct Convolution {
    Graph graph;
    /// A stored tensor product, on the device of the graph.
    std::vector<at::Tensor> product;
    /// Empty, or the rows of a spline as integers with the bits of the compute type, and then the
    /// first of those rows for each edge. The weight slot then holds the basis functions.
    std::vector<at::Tensor> spline;
    std::vector<at::Tensor> operands;
    std::vector<ConvolutionTerm> terms;
    bool per_type = false;
    /// The type of the weight slot. The other slots have its compute type.
    at::ScalarType weight_type = at::kFloat;

    /// Returns the slots by which any term is differentiated. Each of them has a result.
    Slots results() const;
    /// Returns the rows and the columns of the tensors in a slot.
    std::array<c10::SymInt, 2> shape(tensor_product::Slot slot) const;
    at::ScalarType type(tensor_product::Slot slot) const;
    /// Returns the terms as the operator takes them: for each, its four operands and then the bits
    /// of `differentiated`. Saved programs hold these numbers.
    std::vector<std::int64_t> flat_terms() const;

    /// The way back from the operator's arguments. It checks all metadata.
    static Convolution parse(at::TensorList graph, at::TensorList product, at::TensorList spline,
                             at::TensorList operands, at::IntArrayRef terms, bool per_type,
                             at::ScalarType weight_type);
};

/// Calls the primitive through the dispatcher, with only the operands that it reads.
TensorPerSlot differentiate(Convolution convolution);

/// Computes the results from ordinary tensors. This is the kernel of the primitive.
TensorPerSlot run_convolution(const Convolution& convolution);

} // namespace keyreduce::detail
