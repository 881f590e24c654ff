#pragma once

// An `EdgeProduct` as the arguments of the operator `_edge_product`, and back. The dispatcher takes
// only tensors, numbers, strings and flat lists.

#include <cstdint>
#include <string_view>
#include <vector>

#include "torch_ops/edge_product/edge_product.hpp"

namespace keyreduce::detail {

/// The arguments of the operator `_edge_product` that differ from the fields of an `EdgeProduct`.
/// The schema calls `aggregation` "gather", and `forward_formula` "entrant_formula".
struct FlatProduct {
    /// What a tensor in `operands` is for. The last three belong to the `ArgMask`. Saved programs
    /// hold these numbers.
    enum Role : std::uint8_t { operand, scale, forward_operand, forward_scale, extremum };

    /// All tensors, in the order of their roles. `roles` and `axes` have one entry for each.
    std::vector<at::Tensor> operands;
    std::vector<std::int64_t> roles;
    std::vector<std::int64_t> axes;
    std::string_view formula;
    std::string_view aggregation;
    std::string_view forward_formula;

    explicit FlatProduct(const EdgeProduct& product);
};

/// Turns the operator's arguments back into an `EdgeProduct`. It checks everything except the
/// shapes and types of the operands, which the kernel checks.
EdgeProduct parse_product(at::TensorList graph, at::TensorList operands, at::IntArrayRef roles,
                          at::IntArrayRef axes, std::string_view formula,
                          std::string_view aggregation, std::int64_t target,
                          std::string_view forward_formula, at::ScalarType type, double empty,
                          bool shares_ties);

} // namespace keyreduce::detail
