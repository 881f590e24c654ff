// The public C++ functions for keyed reductions as operators, for Python and TorchScript.

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/library.h>

#include "keyreduce/plan.hpp"
#include "keyreduce/reductions.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/segment/reduction_table.hpp"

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
                const OptionalTensors& gradient_keys, ResultType dtype) {
    KeyedResult result =
        by_key(values, keys, columns, op, or_none(gradients), or_none(gradient_keys), dtype);
    return {std::move(result.values), std::move(result.keys), std::move(result.gradients),
            std::move(result.gradient_keys)};
}

// These two references choose the overloads that take a `dtype`.
constexpr at::Tensor (&by_index_operator)(const at::Tensor&, const at::Tensor&, c10::SymInt,
                                          std::string_view, const at::Scalar&,
                                          ResultType) = by_index;
constexpr at::Tensor (&by_offsets_operator)(const at::Tensor&, const at::Tensor&, std::string_view,
                                            const at::Scalar&, ResultType) = by_offsets;

std::tuple<at::Tensor, Tensors> plan_reduce_operator(at::TensorList plan, const at::Tensor& values,
                                                     std::string_view op,
                                                     const OptionalTensors& gradients,
                                                     ResultType dtype) {
    PlanResult result = Plan::from_tensors(plan).reduce(values, op, or_none(gradients), dtype);
    return {std::move(result.values), std::move(result.gradients)};
}

/// Calls `function` without a value for its last argument, which is the type of the result.
template <auto& function, class... Args> auto without_dtype(Args... args) {
    return function(std::forward<Args>(args)..., std::nullopt);
}

/// Defines an operator twice: with the `Args` of `arguments` alone, and as the overload `dtype`,
/// which also takes that keyword. Programs that were compiled against a schema need it unchanged.
template <auto& function, class... Args>
void define_with_dtype(torch::Library& library, const std::string& name,
                       const std::string& arguments, const std::string& results) {
    define_composite(library, name + "(" + arguments + ") -> " + results,
                     &without_dtype<function, Args...>);
    const std::string star = arguments.find('*') == std::string::npos ? ", *" : "";
    define_composite(library,
                     name + ".dtype(" + arguments + star + ", ScalarType? dtype) -> " + results,
                     &function);
}

void define_reduce(torch::Library& library) {
    for (const std::string name : {"reduce", "reduce_custom_autograd"}) {
        define_composite(library,
                         name + "(Tensor values, Tensor keys, int dim, Tensor? positions_grad=None,"
                                " Tensor? positions_grad_keys=None, Tensor? cell_grad=None,"
                                " Tensor? cell_grad_keys=None) -> Tensor[][]",
                         reduce_operator);
        // `torch.jit.trace` cannot record a list of lists, so it records the primitives.
        library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Tracer,
                                                   torch::CppFunction::makeFallthrough()));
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
    define_with_dtype<plan_reduce_operator, at::TensorList, const at::Tensor&, std::string_view,
                      const OptionalTensors&>(
        library, "_plan_reduce",
        "Tensor[] plan, Tensor values, str op=\"sum\", Tensor[]? gradients=None",
        "(Tensor, Tensor[])");
    define_composite(
        library,
        "_plan_reduce_with_empty(Tensor[] plan, Tensor values, str op,"
        " Tensor[]? gradients, ScalarType? dtype, Scalar empty) -> (Tensor, Tensor[])",
        [](at::TensorList plan, const at::Tensor& values, std::string_view op,
           const OptionalTensors& gradients, ResultType dtype, const at::Scalar& empty) {
            PlanResult result =
                Plan::from_tensors(plan).reduce(values, op, or_none(gradients), dtype, empty);
            return std::tuple(std::move(result.values), std::move(result.gradients));
        });
    define_composite(library, "_plan_from_index(Tensor index, SymInt num_groups) -> Tensor[]",
                     [](const at::Tensor& index, c10::SymInt num_groups) {
                         return Tensors(Plan::from_index(index, std::move(num_groups)).tensors());
                     });
    define_composite(library, "_plan_from_offsets(Tensor offsets, SymInt? num_rows) -> Tensor[]",
                     [](const at::Tensor& offsets, std::optional<c10::SymInt> num_rows) {
                         return Tensors(Plan::from_offsets(offsets, std::move(num_rows)).tensors());
                     });
    define_composite(
        library,
        "_plan_reduce_many(Tensor[] plan, Tensor values, str ops, Scalar empty) -> Tensor[]",
        [](at::TensorList plan, const at::Tensor& values, std::string_view ops,
           const at::Scalar& empty) {
            return Plan::from_tensors(plan).reduce_many(values, split_ops(ops), empty);
        });
    define_composite(library, "_plan_softmax(Tensor[] plan, Tensor values, bool log) -> Tensor",
                     [](at::TensorList plan, const at::Tensor& values, bool log) {
                         return Plan::from_tensors(plan).softmax(values, log);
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
    define_with_dtype<by_key_operator, const at::Tensor&, const at::Tensor&, at::IntArrayRef,
                      std::string_view, const OptionalTensors&, const OptionalTensors&>(
        library, "by_key",
        "Tensor values, Tensor keys, int[1] columns, str op=\"sum\","
        " Tensor[]? gradients=None, Tensor[]? gradient_keys=None",
        "(Tensor, Tensor, Tensor[], Tensor[])");
    define_with_dtype<by_index_operator, const at::Tensor&, const at::Tensor&, c10::SymInt,
                      std::string_view, const at::Scalar&>(
        library, "by_index",
        "Tensor values, Tensor index, SymInt num_groups, str op=\"sum\", *, Scalar empty=0",
        "Tensor");
    define_with_dtype<by_offsets_operator, const at::Tensor&, const at::Tensor&, std::string_view,
                      const at::Scalar&>(
        library, "by_offsets", "Tensor values, Tensor offsets, str op=\"sum\", *, Scalar empty=0",
        "Tensor");
    define_plan(library);
}

// Programs that were written for the research prototype behind this library use this namespace.
TORCH_LIBRARY_FRAGMENT(reduce_cuda_cpp, library) { define_reduce(library); }

} // namespace keyreduce::detail
