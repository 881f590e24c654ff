#include "torch_ops/backend/kernel_inputs.hpp"

#include "torch_ops/backend/eager.hpp"

namespace keyreduce::detail {

Type engine_type(at::ScalarType type) {
    switch (type) {
    case at::kHalf:
        return Type::float16;
    case at::kBFloat16:
        return Type::bfloat16;
    case at::kFloat:
        return Type::float32;
    case at::kDouble:
        return Type::float64;
    case at::kInt:
        return Type::int32;
    default:
        TORCH_INTERNAL_ASSERT(type == at::kLong);
        return Type::int64;
    }
}

Matrix::Matrix(const at::Tensor& tensor) : tensor_(tensor) {
    bool dense = true;
    for (std::int64_t dim = tensor.dim() - 1; dim > 0; --dim) {
        dense = dense && (tensor.size(dim) == 1 || tensor.stride(dim) == width_);
        width_ *= tensor.size(dim);
    }
    const Backend& backend = backend_for(tensor.device());
    const auto is_aligned = [&](std::int64_t elements) {
        // A tensor without rows may be so wide that this wraps, which keeps its low bits.
        const auto bytes = static_cast<std::uint64_t>(elements) * tensor.itemsize();
        return bytes % static_cast<std::uint64_t>(backend.row_alignment()) == 0;
    };
    const auto start = reinterpret_cast<std::intptr_t>(tensor.const_data_ptr());
    const bool misaligned = is_aligned(width_) &&
                            !(is_aligned(tensor.stride(0)) && start % backend.row_alignment() == 0);
    if (!dense || misaligned) {
        tensor_ = backend.allocate(tensor.sizes(), tensor.options()).copy_(tensor);
    }
}

CheckedMapping::CheckedMapping(const MappingTensors& tensors, const at::Tensor& data,
                               const Backend& backend) {
    TORCH_CHECK_VALUE(tensors.well_formed() && tensors.offsets.device() == data.device(),
                      "keyreduce: a mapping must be int64 offsets, order and inverse on ",
                      data.device(), ", as a plan holds them");
    dense_ = {tensors.offsets.contiguous(), tensors.order.contiguous(),
              tensors.inverse.contiguous()};
    view_ = {dense_.order.size(0), dense_.offsets.size(0) - 1,
             dense_.offsets.const_data_ptr<std::int64_t>()};
    backend.check_offsets(dense_.offsets, view_.rows, "keyreduce.Plan: the stored offsets");
    if (!dense_.compact()) {
        view_.order = dense_.order.const_data_ptr<std::int64_t>();
        view_.inverse = dense_.inverse.const_data_ptr<std::int64_t>();
    }
}

spmm::RowIds row_ids(const at::Tensor& dense_ids, std::int64_t rows) {
    using Kind = spmm::RowIds::Kind;
    return {dense_ids.scalar_type() == at::kInt ? Kind::int32 : Kind::int64,
            dense_ids.const_data_ptr(), rows};
}

IdArray id_array(const at::Tensor& dense_ids) {
    return {dense_ids.const_data_ptr(), dense_ids.scalar_type() == at::kInt};
}

void check_loaded_order(const at::Tensor& order, const char* owner) {
    if (order.dim() == 1 && is_eager_on_host(order) && is_untransformed(order, order)) {
        const at::Tensor dense = order.contiguous();
        cpu_backend().check_order(id_array(dense), {}, dense.numel(), owner);
    }
}

at::DimVector with_rows(const at::Tensor& tensor, std::int64_t rows) {
    at::DimVector shape(tensor.sizes());
    shape[0] = rows;
    return shape;
}

} // namespace keyreduce::detail
