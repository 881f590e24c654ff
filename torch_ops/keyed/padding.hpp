#pragma once

#include <utility>

#include <ATen/ops/constant_pad_nd.h>

#include "torch_ops/common/shapes.hpp"

namespace keyreduce::detail {

/// Returns `tensor` with zeros before and after it along `dim`.
inline at::Tensor padded_along(const at::Tensor& tensor, std::int64_t dim, c10::SymInt before,
                               c10::SymInt after) {
    Sizes pads(2 * (tensor.dim() - 1 - dim), 0);
    pads.insert(pads.end(), {std::move(before), std::move(after)});
    return at::constant_pad_nd_symint(tensor, pads, 0);
}

} // namespace keyreduce::detail
