// The public C++ functions for keyed reductions as operators, for Python and TorchScript.

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/library.h>

#include "keyreduce/keyreduce.hpp"
#include "torch_ops/composite.hpp"

namespace keyreduce::detail {
namespace {

using Tensors = std::vector<at::Tensor>;
using OptionalTensor = std::optional<at::Tensor>;
using OptionalTensors = std::optional<Tensors>;

at::TensorList or_none(const OptionalTensors& tensors) {
    return tensors ? at::TensorList(*tensors) : at::TensorList();
}

std::vector<Tensors> reduce_operator(const at::Tensor& values, const at::Tensor& keys,
                                     std::int64_t dim, const OptionalTensor& positions_grad,
                                     const OptionalTensor& positions_grad_keys,
                                     const OptionalTensor& cell_grad,
                                     const OptionalTensor& cell_grad_keys) {
    const ReduceResult result =
        reduce(values, keys, dim, positions_grad, positions_grad_keys, cell_grad, cell_grad_keys);
    const auto pair = [](const std::optional<KeyedTensor>& block) {
        return block ? Tensors{block->values, block->keys} : Tensors(2);
    };
    return {pair(result.block), pair(result.positions_grad), pair(result.cell_grad)};
}

std::tuple<at::Tensor, at::Tensor, Tensors, Tensors>
by_key_operator(const at::Tensor& values, const at::Tensor& keys, at::IntArrayRef columns,
                std::string_view op, const OptionalTensors& gradients,
                const OptionalTensors& gradient_keys) {
    KeyedResult result =
        by_key(values, keys, columns, op, or_none(gradients), or_none(gradient_keys));
    return {std::move(result.values), std::move(result.keys), std::move(result.gradients),
            std::move(result.gradient_keys)};
}

void define_reduce(torch::Library& library) {
    for (const std::string name : {"reduce", "reduce_custom_autograd"}) {
        define_composite(library,
                         name + "(Tensor values, Tensor keys, int dim, Tensor? positions_grad=None,"
                                " Tensor? positions_grad_keys=None, Tensor? cell_grad=None,"
                                " Tensor? cell_grad_keys=None) -> Tensor[][]",
                         reduce_operator);
    }
}

void define_plan(torch::Library& library) {
    define_composite(
        library, "_plan(Tensor keys, int[1] columns, Tensor[]? gradient_keys=None) -> Tensor[]",
        [](const at::Tensor& keys, at::IntArrayRef columns, const OptionalTensors& gradient_keys) {
            return Tensors(Plan(keys, columns, or_none(gradient_keys)).tensors());
        });
    define_composite(library, "_plan_load(Tensor[] plan) -> Tensor[]", [](at::TensorList plan) {
        return Tensors(Plan::from_tensors(plan).tensors());
    });
    define_composite(library,
                     "_plan_reduce(Tensor[] plan, Tensor values, str op=\"sum\","
                     " Tensor[]? gradients=None) -> (Tensor, Tensor[])",
                     [](at::TensorList plan, const at::Tensor& values, std::string_view op,
                        const OptionalTensors& gradients) {
                         PlanResult result =
                             Plan::from_tensors(plan).reduce(values, op, or_none(gradients));
                         return std::tuple(std::move(result.values), std::move(result.gradients));
                     });
    define_composite(library, "_plan_broadcast(Tensor[] plan, Tensor reduced) -> Tensor",
                     [](at::TensorList plan, const at::Tensor& reduced) {
                         return Plan::from_tensors(plan).broadcast(reduced);
                     });
    define_composite(library, "_plan_keys(Tensor[] plan) -> Tensor",
                     [](at::TensorList plan) { return Plan::from_tensors(plan).keys(); });
    define_composite(library, "_plan_gradient_keys(Tensor[] plan) -> Tensor[]",
                     [](at::TensorList plan) { return Plan::from_tensors(plan).gradient_keys(); });
    define_composite(library, "_plan_counts(Tensor[] plan) -> Tensor",
                     [](at::TensorList plan) { return Plan::from_tensors(plan).counts(); });
    define_composite(library, "_plan_inverse(Tensor[] plan) -> Tensor",
                     [](at::TensorList plan) { return Plan::from_tensors(plan).inverse(); });
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_reduce(library);
    define_composite(library,
                     "by_key(Tensor values, Tensor keys, int[1] columns, str op=\"sum\","
                     " Tensor[]? gradients=None, Tensor[]? gradient_keys=None)"
                     " -> (Tensor, Tensor, Tensor[], Tensor[])",
                     by_key_operator);
    define_composite(library,
                     "by_index(Tensor values, Tensor index, SymInt num_groups, str op=\"sum\", *,"
                     " Scalar empty=0) -> Tensor",
                     by_index);
    define_composite(library,
                     "by_offsets(Tensor values, Tensor offsets, str op=\"sum\", *, Scalar empty=0)"
                     " -> Tensor",
                     by_offsets);
    define_plan(library);
    library.def("_build_info() -> (str, str, str[], str, int)", [] {
        const BuildInfo info = build_info();
        return std::tuple(info.version, info.torch_version, info.cuda_architectures,
                          info.cpu_instruction_set, info.threads);
    });
}

// The namespace of the research prototype that this library replaces.
TORCH_LIBRARY_FRAGMENT(reduce_cuda_cpp, library) { define_reduce(library); }

} // namespace keyreduce::detail
