#pragma once

#include <cstring>

#include <ATen/core/Tensor.h>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {

/// Requires the vector `offsets` to ascend from 0 to `rows`, and returns their mapping on the
/// device of `data`. The mapping serves one call on `data`, and must not be stored.
inline MappingTensors mapping_for_one_call(const at::Tensor& offsets, const c10::SymInt& rows,
                                           const at::Tensor& data, const Argument& argument) {
    if (data.is_cpu() && offsets.scalar_type() == at::kLong && is_untransformed(offsets, data) &&
        offsets.is_contiguous() && !offsets.is_neg() && offsets.numel() > 0) {
        const Backend& backend = backend_for(data.device());
        backend.check_offsets(offsets, rows.expect_int(), argument.label());
        const at::Tensor no_links = backend.allocate({rows.expect_int(), 0}, offsets.options());
        if (!autograd::requires_grad(data)) {
            return {offsets, no_links, no_links};
        }
        // A backward pass needs a copy, since the caller may edit the offsets before it.
        const at::Tensor copy = backend.allocate(offsets.sizes(), offsets.options());
        std::memcpy(copy.mutable_data_ptr(), offsets.const_data_ptr(), offsets.nbytes());
        return {copy, no_links, no_links};
    }
    const at::Tensor checked = checked_offsets(offsets, rows, argument.label());
    return MappingTensors::from_offsets(checked.to(data.device()), rows);
}

} // namespace keyreduce::detail
