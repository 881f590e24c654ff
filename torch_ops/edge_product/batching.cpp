// The edge product under torch's older vmap, which `is_grads_batched` and `vectorize` still use.
// That vmap loops over the batch by itself for most operators, but not for one that takes lists.

#include <vector>

#include <ATen/LegacyVmapTransforms.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "torch_ops/edge_product/arguments.hpp"
#include "torch_ops/edge_product/edge_product.hpp"

namespace keyreduce::detail {
namespace {

at::Tensor one_by_one(at::TensorList graph, at::TensorList operands, at::IntArrayRef roles,
                      at::IntArrayRef axes, std::string_view formula, std::string_view aggregation,
                      std::int64_t target, std::string_view forward_formula, at::ScalarType type,
                      double empty, bool shares_ties) {
    for (const at::Tensor& part : graph) {
        TORCH_CHECK_VALUE(!at::isBatchedTensor(part),
                          "keyreduce: vmap can map over values, got a batch of graphs");
    }
    const auto views = at::MultiBatchVmapTransform::logicalToPhysical(operands);
    const std::int64_t batch_dims = views.front().numBatchDims();
    std::vector<at::Tensor> batches;
    for (const at::VmapPhysicalView& view : views) {
        batches.push_back(view.tensor().flatten(0, batch_dims - 1));
    }
    std::vector<at::Tensor> results;
    for (std::int64_t sample = 0; sample < batches.front().size(0); ++sample) {
        std::vector<at::Tensor> samples;
        for (const at::Tensor& batch : batches) {
            samples.push_back(batch[sample]);
        }
        results.push_back(
            edge_product(parse_product(graph, samples, roles, axes, formula, aggregation, target,
                                       forward_formula, type, empty, shares_ties)));
    }
    return views.front().getPhysicalToLogicalMap().apply(
        at::stack(results).unflatten(0, views.front().tensor().sizes().slice(0, batch_dims)));
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Batched, library) { library.impl("_edge_product", one_by_one); }

} // namespace keyreduce::detail
