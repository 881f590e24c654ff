#pragma once

// What the primitives of this folder share. Each returns a list with one tensor for each derivative
// that it was asked for.

#include <algorithm>
#include <array>
#include <bitset>
#include <iterator>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {

/// Returns the list that an operator gives for these results.
template <std::size_t count>
std::vector<at::Tensor> defined_among(const std::array<at::Tensor, count>& results) {
    std::vector<at::Tensor> list;
    std::ranges::copy_if(results, std::back_inserter(list), &at::Tensor::defined);
    return list;
}

/// The inverse of `defined_among`: puts each tensor of `list` in the next place that is `present`.
template <std::size_t count>
std::array<at::Tensor, count> in_places(std::bitset<count> present, at::TensorList list) {
    std::array<at::Tensor, count> results;
    for (std::size_t place = 0, next = 0; place < count; ++place) {
        if (present[place]) {
            results.at(place) = list[next++];
        }
    }
    return results;
}

/// Adds `term` to `total`. Either may be undefined, which stands for zero.
inline void add_to(at::Tensor& total, const at::Tensor& term) {
    if (term.defined()) {
        total = total.defined() ? total.add(term) : term;
    }
}

/// Gives each result its tangent, unless that is undefined.
inline void set_tangents(at::TensorList results, at::TensorList tangents) {
    for (std::size_t place = 0; place < results.size(); ++place) {
        if (tangents[place].defined()) {
            autograd::set_tangent(results[place], tangents[place]);
        }
    }
}

/// Requires an operand of a primitive to have exactly this shape, type and device.
inline void check_operand(const Named& operand, c10::SymIntArrayRef shape, at::ScalarType type,
                          at::Device device) {
    const auto& [tensor, argument] = operand;
    check_rows(tensor, argument);
    TORCH_CHECK_VALUE(std::ranges::equal(tensor.sym_sizes(), shape, same_size) &&
                          tensor.scalar_type() == type && tensor.device() == device,
                      argument, " must be ", type_name(type), " of the shape ", shape, " on ",
                      device, ", got ", type_name(tensor.scalar_type()), " of the shape ",
                      tensor.sym_sizes(), " on ", tensor.device());
}

} // namespace keyreduce::detail
