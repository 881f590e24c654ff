// The CUDA back end. This file includes none of CUDA's headers, so the emulation can run it too.

#include <ATen/Dispatch.h>
#include <ATen/ops/empty.h>

#include "reduce/cuda/folds.hpp"
#include "spmm/cuda/kernels.hpp"
#include "spmm/tensor_product/cuda/kernels.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/device_grouping.hpp"
#include "torch_ops/backend/devices.hpp"

namespace keyreduce::detail {
namespace {

class CudaBackend final : public Backend {
public:
    at::Tensor allocate(at::IntArrayRef shape, const at::TensorOptions& options) const override {
        return at::empty(shape, options);
    }

    std::int64_t row_alignment() const override { return 16; }

    std::int64_t cache_budget() const override { return 0; }

    Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) const override {
        return device_grouping::group(keys, columns, compact);
    }

    Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                            bool compact, std::string_view label) const override {
        return device_grouping::group_gradient(gradient_keys, inverse, compact, label);
    }

    std::vector<Grouping> group_together(const at::Tensor& keys, at::IntArrayRef columns,
                                         at::TensorList gradient_keys) const override {
        return device_grouping::group_together(keys, columns, gradient_keys);
    }

    MappingTensors group_index(const at::Tensor& index, std::int64_t groups, bool /*compact*/,
                               std::string_view /*label*/) const override {
        return device_grouping::group_index(index, groups);
    }

    void check_ids(const at::Tensor& ids, std::int64_t bound,
                   std::string_view /*label*/) const override {
        AT_DISPATCH_INDEX_TYPES(ids.scalar_type(), "keyreduce", [&] {
            cuda::assert_indices(ids.const_data_ptr<index_t>(), ids.numel(), bound,
                                 current_cuda_stream());
        });
    }

    void check_offsets(const at::Tensor& offsets, std::int64_t rows,
                       std::string_view /*label*/) const override {
        cuda::assert_offsets(offsets.const_data_ptr<std::int64_t>(), offsets.numel() - 1, rows,
                             current_cuda_stream());
    }

    void check_order(IdArray order, IdArray inverse, std::int64_t rows,
                     const char* /*owner*/) const override {
        cuda::assert_order(order, inverse, rows, current_cuda_stream());
    }

    void run(const Job& job, at::Device device) const override { enqueue(job, device); }

    void run(const FoldJob& job, at::Device device) const override { enqueue(job, device); }

    void run(const spmm::EdgeJob& job, at::Device device) const override { enqueue(job, device); }

    void run(const tensor_product::ConvolutionJob& job, at::Device device) const override {
        enqueue(job, device);
    }

    void run(const tensor_product::ContractionJob& job, at::Device device) const override {
        enqueue(job, device);
    }

    void run(const tensor_product::SplineBasisJob& job, at::Device device) const override {
        enqueue(job, device);
    }

    bool runs_on_host() const override { return false; }

private:
    template <class AnyJob> static void enqueue(const AnyJob& job, at::Device device) {
        cuda::run(job, current_cuda_stream(), device_grouping::Scratch(device));
    }
};

} // namespace

const Backend& cuda_backend() {
    static const CudaBackend backend;
    return backend;
}

} // namespace keyreduce::detail
