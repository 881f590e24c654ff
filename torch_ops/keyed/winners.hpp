#pragma once

#include <string_view>
#include <tuple>

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// Takes positions along `dim`, with -1 for an empty group, and returns the values there and the
/// positions. An empty group gets the value 0 and the position `src.size(dim)`. No two groups may
/// have the same position.
std::tuple<at::Tensor, at::Tensor> take_winners(const at::Tensor& src, const at::Tensor& positions,
                                                std::int64_t dim, std::string_view function);

} // namespace keyreduce::detail
