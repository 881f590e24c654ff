#include "torch_ops/common/mapping_tensors.hpp"

#include <ATen/TensorSubclassLikeUtils.h>

#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {

bool MappingTensors::well_formed(bool allows_int32) const {
    const auto is_part = [&](const at::Tensor& part) {
        return part.defined() && part.layout() == at::kStrided && !part.is_nested() &&
               (part.scalar_type() == at::kLong ||
                (allows_int32 && part.scalar_type() == at::kInt && &part != &offsets)) &&
               part.device() == offsets.device();
    };
    const auto is_link = [&](const at::Tensor& part) {
        return part.dim() == 1 || (part.dim() == 2 && same_size(part.sym_size(1), 0));
    };
    return is_part(offsets) && is_part(order) && is_part(inverse) && offsets.dim() == 1 &&
           groups().sym_ge(0).expect_true(__FILE__, __LINE__) && is_link(order) &&
           is_link(inverse) && order.dim() == inverse.dim() &&
           same_size(order.sym_size(0), inverse.sym_size(0));
}

MappingTensors MappingTensors::from_offsets(const at::Tensor& offsets, const c10::SymInt& rows) {
    return {offsets, offsets.new_empty_symint({rows, 0}), offsets.new_empty_symint({rows, 0})};
}

at::Tensor MappingTensors::counts() const {
    return offsets.narrow_symint(0, 1, groups()).sub(offsets.narrow_symint(0, 0, groups()));
}

bool may_be_compact(const at::Tensor& keys) { return !at::isTensorSubclassLike(keys); }

} // namespace keyreduce::detail
