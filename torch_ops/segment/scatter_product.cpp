// The gradient of a product by `_scatter`, for the calls that need not sort the index.

#include "reduce/cpu/scatter/scatter_product.hpp"

#include <stdexcept>
#include <string>

#include <ATen/Parallel.h>

#include "reduce/cpu/routes.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/segment/scatter.hpp"

namespace keyreduce::detail {
namespace {

/// The node saves the index and the values. Its context holds the function.
autograd::Tensors product_backward(const autograd::BackwardCall& call) {
    const at::Tensor& index = call.saved[0];
    const at::Tensor& values = call.saved[1];
    const std::string label = Argument{call.context.words[0], "index"}.label();
    if (!is_eager(index, {values, call.grad})) {
        const MappingTensors mapping =
            group_index(index, call.grad.sym_size(0), may_be_compact(index), label);
        return {reduction_gradient(values, call.grad, mapping, "prod")};
    }
    const Matrix factors(values);
    const Matrix grad(call.grad);
    const std::int64_t groups = call.grad.size(0);
    const at::Tensor out = cpu_backend().allocate(values.sizes(), values.options());
    const cpu::ProductGradientJob job{
        .sizes = {1, values.size(0), groups, factors.width()},
        .index = {index.const_data_ptr(), engine_type(index.scalar_type()), 0, index.stride(0)},
        .type = engine_type(values.scalar_type()),
        .values = factors.input(),
        .grad = grad.input(),
        .out = out.mutable_data_ptr()};
    try {
        cpu::run(job, cpu::kernels(), at::in_parallel_region() ? 1 : at::get_num_threads());
    } catch (const std::out_of_range&) {
        throw_outside(index, groups, label);
    }
    return {out};
}

} // namespace

bool has_unsorted_product_gradient(const at::Tensor& values, const at::Tensor& index,
                                   std::int64_t dim, const c10::SymInt& groups) {
    const at::ScalarType type = values.scalar_type();
    return (type == at::kFloat || type == at::kDouble) && is_untransformed(index, values) &&
           is_faster_to_scatter(values, "sum") && values.dim() > 0 &&
           (dim == 0 || dim == -values.dim()) && index.is_cpu() && index.dim() == 1 &&
           index.size(0) == values.size(0) && !cpu::is_sparse(values.size(0), groups.expect_int());
}

void record_product(const at::Tensor& out, const at::Tensor& values, const at::Tensor& index,
                    std::string_view function) {
    autograd::record("ScatterProductBackward", out, values, {index, values}, product_backward,
                     {.words = {std::string(function)}});
}

} // namespace keyreduce::detail
