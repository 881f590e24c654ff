#include "torch_ops/equivariant/stored_parts.hpp"
#include "torch_ops/backend/memory_checks.hpp"

#include <ATen/TensorSubclassLikeUtils.h>

namespace keyreduce::detail {

at::Tensor coefficients_on_host(const at::Tensor& coefficients, const Argument& argument) {
    check_values(coefficients, argument);
    TORCH_CHECK_VALUE(!at::isTensorSubclassLike(coefficients), argument,
                      " must hold real numbers, got traced ones. Build the table beforehand");
    // The float64 copy, and the temporaries of the test for finite numbers, take three doubles.
    check_memory(coefficients.numel(), argument, coefficients, 3 * sizeof(double));
    at::Tensor values = coefficients.detach().to(at::kCPU, at::kDouble).contiguous();
    TORCH_CHECK_VALUE(values.isfinite().all().item<bool>(), argument,
                      " must be finite, got an infinity or a NaN");
    return values;
}

StoredParts::StoredParts(at::TensorList tensors, const StoredFormat& format, std::size_t count)
    : tensors_(tensors), format_(format) {
    check_marker(tensors, format);
    TORCH_CHECK_VALUE(tensors.size() == count, Argument{format.class_name, "tensors"},
                      " must be the ", count, " that tensors() gave, got ", tensors.size());
}

const at::Tensor& StoredParts::part(std::size_t position, int dims, at::ScalarType type) const {
    const at::Tensor& tensor = tensors_[position];
    require(holds_ids(tensor) && tensor.scalar_type() == type && tensor.dim() == dims &&
                tensor.device() == tensors_[0].device(),
            position);
    return tensor;
}

c10::SymInt StoredParts::size(std::size_t position, std::int64_t most) const {
    const at::Tensor& tensor = part(position, 2);
    require(same_size(tensor.sym_size(1), 0) &&
                tensor.sym_size(0).maybe_as_int().value_or(0) <= most,
            position);
    return tensor.sym_size(0);
}

void StoredParts::require(bool fits, std::size_t position) const {
    TORCH_CHECK_VALUE(fits, Argument{format_.class_name, "tensors"},
                      " must be as tensors() gave them, but the type, shape or device of tensor ",
                      position, " does not fit");
}

std::vector<at::Tensor> dense(at::TensorList tensors) {
    std::vector<at::Tensor> result;
    for (const at::Tensor& tensor : tensors) {
        result.push_back(tensor.contiguous());
    }
    return result;
}

} // namespace keyreduce::detail
