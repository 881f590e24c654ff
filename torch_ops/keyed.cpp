#include "torch_ops/keyed.hpp"

#include <ATen/TensorSubclassLikeUtils.h>

#include "torch_ops/primitives.hpp"

namespace keyreduce::detail {
namespace {

bool autocast_is_on(at::Device device) {
    const auto key =
        device.is_cuda() ? c10::DispatchKey::AutocastCUDA : c10::DispatchKey::AutocastCPU;
    return !c10::impl::tls_is_dispatch_key_excluded(key);
}

} // namespace

std::vector<Named> named(at::TensorList tensors, const Argument& argument) {
    std::vector<Named> result;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        result.push_back({tensors[i], argument[i]});
    }
    return result;
}

std::vector<at::Tensor> BlockGrouping::gradient_keys() const {
    std::vector<at::Tensor> result;
    for (const Grouping& gradient : gradients) {
        result.push_back(gradient.keys);
    }
    return result;
}

bool may_be_compact(const at::Tensor& keys) { return !at::isTensorSubclassLike(keys); }

BlockGrouping group_block(const Named& keys, at::IntArrayRef columns,
                          const Argument& columns_argument,
                          const std::vector<Named>& gradient_keys) {
    const at::Tensor table = as_key_table(keys.tensor, keys.argument);
    // Gradient keys are remapped through the inverse, which a compact mapping lacks.
    BlockGrouping result{group(table, as_columns(columns, columns_argument, table),
                               gradient_keys.empty() && may_be_compact(table)),
                         {}};
    for (const auto& [tensor, argument] : gradient_keys) {
        const at::Tensor gradient_table = as_key_table(tensor, argument);
        result.gradients.push_back(group_gradient(gradient_table, result.values.mapping.inverse,
                                                  may_be_compact(gradient_table),
                                                  argument.label() + "[:, 0], the row index,"));
    }
    return result;
}

BlockValues::BlockValues(const Named& values, std::string_view op,
                         const std::vector<Named>& gradients)
    : values_(values.tensor), op_(op) {
    check_values(values_, values.argument);
    check_op(op, values.argument.function);
    at::ScalarType widest = values_.scalar_type();
    for (const auto& [gradient, argument] : gradients) {
        check_gradient(gradient, argument, values_);
        const bool promotes = values_.is_floating_point() && gradient.is_floating_point() &&
                              autocast_is_on(values_.device());
        TORCH_CHECK_TYPE(promotes || gradient.scalar_type() == values_.scalar_type(), argument,
                         " must be ", type_name(values_.scalar_type()), " like values, got ",
                         type_name(gradient.scalar_type()));
        widest = at::promoteTypes(widest, gradient.scalar_type());
    }
    const auto promoted = [widest](const at::Tensor& tensor) {
        return tensor.scalar_type() == widest ? tensor : tensor.to(widest);
    };
    values_ = promoted(values_);
    for (const Named& gradient : gradients) {
        gradients_.push_back(promoted(gradient.tensor));
    }
}

PlanResult BlockValues::reduce(const BlockGrouping& grouping) const {
    const at::Device device = values_.device();
    PlanResult result{segment_reduce(values_, grouping.values.mapping.to(device), op_), {}};
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
        result.gradients.push_back(
            segment_reduce(gradients_[i], grouping.gradients[i].mapping.to(device)));
    }
    return result;
}

} // namespace keyreduce::detail
