// The primitives that take lists, under torch's older vmap. `is_grads_batched` and `vectorize`
// still use that vmap, and it has no fallback for such operators. Each sample takes a call of its
// own.

#include <vector>

#include <ATen/LegacyVmapTransforms.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

namespace keyreduce::detail {
namespace {

void sample_by_sample(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
    std::vector<c10::IValue> arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    const auto position =
        static_cast<std::size_t>(op.schema().argumentIndexWithName("operands").value_or(0));
    for (std::size_t index = 0; index < arguments.size(); ++index) {
        arguments[index].visit([&](const c10::IValue& part) {
            TORCH_CHECK_VALUE(
                index == position || !part.isTensor() || !at::isBatchedTensor(part.toTensor()),
                "keyreduce: vmap can map over values, got a batch of graphs or tables");
            return false;
        });
    }
    const auto views =
        at::MultiBatchVmapTransform::logicalToPhysical(arguments[position].toTensorVector());
    const at::IntArrayRef batch_shape =
        views.front().tensor().sizes().slice(0, views.front().numBatchDims());
    std::vector<at::Tensor> batches;
    for (const at::VmapPhysicalView& view : views) {
        batches.push_back(view.tensor().flatten(0, view.numBatchDims() - 1));
    }
    TORCH_CHECK_VALUE(batches.front().size(0) > 0,
                      "keyreduce: vmap needs a sample, got an empty batch");
    std::vector<std::vector<at::Tensor>> samples_of_result;
    for (std::int64_t sample = 0; sample < batches.front().size(0); ++sample) {
        std::vector<at::Tensor> operands;
        for (const at::Tensor& batch : batches) {
            operands.push_back(batch[sample]);
        }
        torch::jit::Stack call = arguments;
        call[position] = operands;
        op.callBoxed(call);
        const std::vector<at::Tensor> results = call.front().toTensorVector();
        samples_of_result.resize(results.size());
        for (std::size_t index = 0; index < results.size(); ++index) {
            samples_of_result[index].push_back(results[index]);
        }
    }
    std::vector<at::Tensor> results;
    for (const std::vector<at::Tensor>& samples : samples_of_result) {
        results.push_back(views.front().getPhysicalToLogicalMap().apply(
            at::stack(samples).unflatten(0, batch_shape)));
    }
    stack->emplace_back(results);
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Batched, library) {
    for (const char* name : {"_convolve", "_contract"}) {
        library.impl(name, torch::CppFunction::makeFromBoxedFunction<sample_by_sample>());
    }
}

} // namespace keyreduce::detail
