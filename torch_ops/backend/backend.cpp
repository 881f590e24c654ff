#include "torch_ops/backend/backend.hpp"

namespace keyreduce::detail {

void throw_outside(const at::Tensor& indices, std::int64_t bound, std::string_view label) {
    const at::Tensor as_int64 = indices.to(at::kLong);
    const auto position =
        as_int64.lt(0).logical_or(as_int64.ge(bound)).nonzero()[0][0].item<std::int64_t>();
    TORCH_CHECK_INDEX(false, label, " must lie in [0, ", bound, "), got ",
                      as_int64[position].item<std::int64_t>(), " at position ", position);
}

} // namespace keyreduce::detail
