#include "torch_ops/backend/backend.hpp"

namespace keyreduce::detail {

void throw_outside(const at::Tensor& indices, std::int64_t bound, std::string_view label) {
    const at::Tensor wide = indices.to(at::kLong);
    const auto position =
        wide.lt(0).logical_or(wide.ge(bound)).nonzero()[0][0].item<std::int64_t>();
    TORCH_CHECK_INDEX(false, label, " must lie in [0, ", bound, "), got ",
                      wide[position].item<std::int64_t>(), " at position ", position);
}

} // namespace keyreduce::detail
