// The public C++ functions for keyed reductions as operators, for Python and TorchScript.

#include "torch_ops/keyed/operators.hpp"

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/library.h>

#include "keyreduce/plan.hpp"
#include "keyreduce/reductions.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/keyed/plan_format.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail {
namespace {

using Tensors = std::vector<at::Tensor>;
using OptionalTensor = std::optional<at::Tensor>;

at::TensorList or_none(const OptionalTensors& tensors) {
    return tensors ? at::TensorList(*tensors) : at::TensorList();
}

/// Returns the pairs (values, keys) of the block and of its two gradient blocks. The pair of a
/// gradient that was not given holds two undefined tensors.
std::vector<Tensors> reduce_operator(const at::Tensor& values, const at::Tensor& keys,
                                     std::int64_t dim, const OptionalTensor& positions_grad,
                                     const OptionalTensor& positions_grad_keys,
                                     const OptionalTensor& cell_grad,
                                     const OptionalTensor& cell_grad_keys) {
    constexpr std::string_view self = "reduce";
    std::vector<Named> gradients;
    std::vector<Named> gradient_keys;
    const auto add = [&](const OptionalTensor& block, std::string_view name,
                         const OptionalTensor& table, std::string_view table_name) {
        const bool given = block && block->defined();
        TORCH_CHECK_VALUE(given == (table && table->defined()), Argument{self, name}, " and ",
                          table_name, " must be given together, got only ",
                          given ? name : table_name);
        if (given) {
            gradients.push_back({*block, {self, name}});
            gradient_keys.push_back({table.value_or(at::Tensor()), {self, table_name}});
        }
        return given;
    };
    const bool has_positions =
        add(positions_grad, "positions_grad", positions_grad_keys, "positions_grad_keys");
    const bool has_cell = add(cell_grad, "cell_grad", cell_grad_keys, "cell_grad_keys");
    const KeyedResult sums = reduce_block({values, {self, "values"}}, {keys, {self, "keys"}}, dim,
                                          {self, "dim"}, "sum", gradients, gradient_keys);
    return {{sums.values, sums.keys},
            has_positions ? Tensors{sums.gradients.front(), sums.gradient_keys.front()}
                          : Tensors(2),
            has_cell ? Tensors{sums.gradients.back(), sums.gradient_keys.back()} : Tensors(2)};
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
    define_composite(library,
                     "_plan_reduce_with_empty(Tensor[] plan, Tensor values, str op,"
                     " Tensor[]? gradients, ScalarType? dtype, Scalar empty) -> (Tensor, Tensor[])",
                     plan_reduce_operator);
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
            return PlanAccess::wrap(plan).reduce_many(values, split_ops(ops), empty);
        });
    define_composite(library, "_plan_softmax(Tensor[] plan, Tensor values, bool log) -> Tensor",
                     [](at::TensorList plan, const at::Tensor& values, bool log) {
                         return PlanAccess::wrap(plan).softmax(values, log);
                     });
    define_composite(library, "_plan_broadcast(Tensor[] plan, Tensor reduced) -> Tensor",
                     [](at::TensorList plan, const at::Tensor& reduced) {
                         return PlanAccess::wrap(plan).broadcast(reduced);
                     });
    define_composite(library, "_plan_keys(Tensor[] plan) -> Tensor",
                     [](at::TensorList plan) { return PlanAccess::wrap(plan).keys(); });
    define_composite(library, "_plan_gradient_keys(Tensor[] plan) -> Tensor[]",
                     [](at::TensorList plan) { return PlanAccess::wrap(plan).gradient_keys(); });
    define_composite(library, "_plan_counts(Tensor[] plan) -> Tensor",
                     [](at::TensorList plan) { return PlanAccess::wrap(plan).counts(); });
    define_composite(library, "_plan_inverse(Tensor[] plan) -> Tensor",
                     [](at::TensorList plan) { return PlanAccess::wrap(plan).inverse(); });
}

} // namespace

std::tuple<at::Tensor, at::Tensor, Tensors, Tensors>
by_key_operator(const at::Tensor& values, const at::Tensor& keys, at::IntArrayRef columns,
                std::string_view op, const OptionalTensors& gradients,
                const OptionalTensors& gradient_keys, ResultType dtype) {
    KeyedResult result =
        by_key(values, keys, columns, op, or_none(gradients), or_none(gradient_keys), dtype);
    return {std::move(result.values), std::move(result.keys), std::move(result.gradients),
            std::move(result.gradient_keys)};
}

std::tuple<at::Tensor, Tensors> plan_reduce_operator(at::TensorList plan, const at::Tensor& values,
                                                     std::string_view op,
                                                     const OptionalTensors& gradients,
                                                     ResultType dtype, const at::Scalar& empty) {
    PlanResult result = PlanAccess::wrap(plan).reduce(values, op, or_none(gradients), dtype, empty);
    return {std::move(result.values), std::move(result.gradients)};
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_reduce(library);
    define_composite(library,
                     "by_key(Tensor values, Tensor keys, int[1] columns, str op=\"sum\","
                     " Tensor[]? gradients=None, Tensor[]? gradient_keys=None, *,"
                     " ScalarType? dtype=None) -> (Tensor, Tensor, Tensor[], Tensor[])",
                     by_key_operator);
    define_composite(library,
                     "by_index(Tensor values, Tensor index, SymInt num_groups, str op=\"sum\", *,"
                     " Scalar empty=0, ScalarType? dtype=None) -> Tensor",
                     by_index);
    define_composite(library,
                     "by_offsets(Tensor values, Tensor offsets, str op=\"sum\", *, Scalar empty=0,"
                     " ScalarType? dtype=None) -> Tensor",
                     by_offsets);
    define_plan(library);
    // torch tries the overloads of a name in the order of their definition.
    define_stored_schemas(library);
}

// Programs that were written for the research prototype behind this library use this namespace.
TORCH_LIBRARY_FRAGMENT(reduce_cuda_cpp, library) { define_reduce(library); }

} // namespace keyreduce::detail
