// The operators `_scatter` and `_gather`, and their derivatives. With g = index[r], and n[g] rows
// in group g:
//
//   scatter, sum    out[g] = Σ x[r]           grad_x[r] = grad[g]
//   scatter, mean   out[g] = Σ x[r] / n[g]    grad_x[r] = grad[g] / n[g]
//   gather          out[r] = y[g]             grad_y[g] = Σ grad[r]
//
// Any other op is differentiated by sorting, with the derivatives of derivatives.cpp.

#include "torch_ops/segment/scatter.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/common/shapes.hpp"

namespace keyreduce::detail {
namespace {

bool are_all_one(c10::SymIntArrayRef sizes) { return std::ranges::all_of(sizes, is_one); }

/// What a node of either primitive knows about its call.
struct SavedScatter {
    const at::Tensor& index;
    std::int64_t dim;
    const c10::SymInt& rows;
    const c10::SymInt& groups;
    const std::string& function;

    explicit SavedScatter(const autograd::BackwardCall& call)
        : index(call.saved[0]), dim(call.context.numbers[0]), rows(call.context.sizes[0]),
          groups(call.context.sizes[1]), function(call.context.words[0]) {}
};

/// The context also holds the op, and the type of the values.
autograd::Tensors scatter_backward(const autograd::BackwardCall& call) {
    const auto [index, dim, rows, groups, function] = SavedScatter(call);
    at::Tensor grad = call.grad;
    if (call.context.words[1] == "mean") {
        const at::Tensor counts = count_rows(grad, index, dim, rows, groups, function);
        grad = grad.div(divisors(counts, grad.scalar_type()));
    }
    const auto type = static_cast<at::ScalarType>(call.context.numbers[1]);
    return {gather(as_type(grad, type), index, dim, rows, function)};
}

autograd::Tensors gather_backward(const autograd::BackwardCall& call) {
    const auto [index, dim, rows, groups, function] = SavedScatter(call);
    return {scatter(call.grad, index, dim, groups, "sum", 0, function)};
}

/// Returns what a node saves of an index that has been checked. A caller may reuse a vector of ids
/// before the backward pass, so the node gets a copy. In int32, that copy is also faster to read.
at::Tensor index_to_save(const at::Tensor& index, const c10::SymInt& groups) {
    const bool fits = std::in_range<std::int32_t>(groups.maybe_as_int().value_or(max_count));
    return index.dim() == 1 && is_concrete(index)
               ? index.to(fits ? at::kInt : at::kLong, /*non_blocking=*/false, /*copy=*/true)
               : index;
}

at::Tensor differentiable_scatter(const at::Tensor& values, const at::Tensor& index,
                                  std::int64_t dim, c10::SymInt groups, std::string_view op,
                                  const at::Scalar& empty, std::string_view function,
                                  ResultType dtype) {
    const bool recorded = autograd::requires_grad(values);
    const at::Tensor tangent = autograd::tangent_of(values);
    const bool linear = op == "sum" || op == "mean";
    // The derivative of any other op needs a mapping, so its forward pass sorts too.
    if (!linear && !gives_positions(op) && (recorded || tangent.defined())) {
        return scatter_by_sorting(values, index, dim, groups, op, empty, function, dtype);
    }
    at::Tensor out = autograd::below_autograd(
        [&] { return scatter(values, index, dim, groups, op, empty, function, dtype); });
    if (linear && recorded) {
        autograd::record("ScatterBackward", out, values, index_to_save(index, groups),
                         scatter_backward,
                         {.words = {std::string(function), std::string(op)},
                          .numbers = {dim, static_cast<std::int64_t>(values.scalar_type())},
                          .sizes = {values.sym_size(dim), groups}});
    }
    if (linear && tangent.defined()) {
        autograd::set_tangent(out, scatter(as_type(tangent, values.scalar_type()), index, dim,
                                           std::move(groups), op, 0, function, dtype));
    }
    return out;
}

at::Tensor differentiable_gather(const at::Tensor& reduced, const at::Tensor& index,
                                 std::int64_t dim, c10::SymInt rows, std::string_view function) {
    at::Tensor out =
        autograd::below_autograd([&] { return gather(reduced, index, dim, rows, function); });
    if (autograd::requires_grad(reduced)) {
        autograd::record("GatherBackward", out, reduced, index, gather_backward,
                         {.words = {std::string(function)},
                          .numbers = {dim},
                          .sizes = {rows, reduced.sym_size(dim)}});
    }
    if (const at::Tensor tangent = autograd::tangent_of(reduced); tangent.defined()) {
        autograd::set_tangent(out, gather(tangent, index, dim, std::move(rows), function));
    }
    return out;
}

/// Gives an index as many dimensions as `tensor` has.
at::Tensor with_dimensions_of(const at::Tensor& tensor, at::Tensor index, std::int64_t dim) {
    for (std::int64_t leading = index.dim() == 1 ? dim : 0; leading > 0; --leading) {
        index = index.unsqueeze(0);
    }
    while (index.dim() < tensor.dim()) {
        index = index.unsqueeze(-1);
    }
    return index;
}

/// Undoes an `expand` of a real index, in every dimension but `dim`.
at::Tensor without_repeats(at::Tensor index, std::int64_t dim) {
    for (std::int64_t other = 0; is_concrete(index) && other < index.dim(); ++other) {
        if (other != dim && index.stride(other) == 0 && index.size(other) > 1) {
            index = index.narrow(other, 0, 1);
        }
    }
    return index;
}

at::Tensor with_rows_along(const at::Tensor& index, std::int64_t dim, const c10::SymInt& rows) {
    Sizes shape = index.sym_sizes().vec();
    shape[dim] = rows;
    return is_one(index.sym_size(dim)) ? index.expand_symint(shape) : index;
}

} // namespace

at::Tensor scatter(const at::Tensor& values, const at::Tensor& index, std::int64_t dim,
                   c10::SymInt groups, std::string_view op, const at::Scalar& empty,
                   std::string_view function, ResultType dtype) {
    if (is_eager(index, values) && !index.is_neg()) {
        return kernels::scatter(values, index, dim, std::move(groups), op, empty, function, dtype);
    }
    return call_primitive<kernels::scatter>("reduce::_scatter", values, index, dim,
                                            std::move(groups), op, empty, function, dtype);
}

at::Tensor gather(const at::Tensor& reduced, const at::Tensor& index, std::int64_t dim,
                  c10::SymInt rows, std::string_view function) {
    if (is_eager(index, reduced) && !index.is_neg() && !reduced.is_conj()) {
        return kernels::gather(reduced, index, dim, std::move(rows), function);
    }
    return call_primitive<kernels::gather>("reduce::_gather", reduced, index, dim, std::move(rows),
                                           function);
}

at::Tensor count_rows(const at::Tensor& like, const at::Tensor& index, std::int64_t dim,
                      const c10::SymInt& rows, c10::SymInt groups, std::string_view function) {
    dim = checked_dim(like, dim, function);
    const at::Tensor ids = aligned_index(index, like, dim, rows, function);
    const at::Tensor ones = at::ones({}, like.options().dtype(at::kLong));
    return scatter(ones.expand_symint(ids.sym_sizes()), ids, dim, std::move(groups), "sum", 0,
                   function);
}

std::int64_t checked_dim(const at::Tensor& tensor, std::int64_t dim, std::string_view function) {
    check_rows(tensor, {function, "src"});
    const std::int64_t count = tensor.dim();
    TORCH_CHECK_INDEX(dim >= -count && dim < count, Argument{function, "dim"}, " must lie in [",
                      -count, ", ", count, ") for src of the shape ", tensor.sym_sizes(), ", got ",
                      dim);
    return dim < 0 ? dim + count : dim;
}

at::Tensor aligned_index(const at::Tensor& index, const at::Tensor& tensor, std::int64_t dim,
                         const c10::SymInt& rows, std::string_view function) {
    const Argument argument{function, "index"};
    const at::Tensor ids = as_integers(with_dimensions_of(tensor, index, dim), argument);
    check_key_device(ids, argument, tensor, "src");
    Sizes shape = tensor.sym_sizes().vec();
    shape[dim] = rows;
    const auto fits = [](const c10::SymInt& size, const c10::SymInt& wanted) {
        return is_one(size) || same_size(size, wanted);
    };
    TORCH_CHECK_VALUE(std::ranges::equal(ids.sym_sizes(), shape, fits), argument,
                      " must broadcast to the shape ", c10::SymIntArrayRef(shape),
                      " along dimension ", dim, ", got ", index.sym_sizes());
    return with_rows_along(without_repeats(ids, dim), dim, rows);
}

at::Tensor scatter_by_sorting(const at::Tensor& values, const at::Tensor& index, std::int64_t dim,
                              const c10::SymInt& groups, std::string_view op,
                              const at::Scalar& empty, std::string_view function,
                              ResultType dtype) {
    dim = checked_dim(values, dim, function);
    const c10::SymIntArrayRef shape = values.sym_sizes();
    const c10::SymInt& rows = shape[dim];
    const at::Tensor ids = aligned_index(index, values, dim, rows, function);
    const Reduction& reduction = reduction_of(op, function, values);
    const std::string label = Argument{function, "index"}.label();
    check_count(groups, {function, "dim_size"});
    const auto reduce = [&](const at::Tensor& matrix, const at::Tensor& vector, c10::SymInt count) {
        // A group takes an offset, a counter for the sort, and its result.
        const auto width = product_of(matrix.sym_sizes().slice(1)).maybe_as_int().value_or(0);
        const auto bytes = static_cast<double>(width * matrix.element_size());
        check_memory(count, {function, "the number of groups"}, vector, bytes_to_sort + bytes);
        const MappingTensors mapping =
            group_index(vector, std::move(count), may_be_compact(vector), label);
        return reduce_as(reduction, matrix, mapping.to(values.device()),
                         gives_positions(op) ? -1 : empty, dtype);
    };
    const bool per_column = !are_all_one(ids.sym_sizes().slice(dim + 1));
    if (!per_column && are_all_one(ids.sym_sizes().slice(0, dim))) {
        const at::Tensor vector = ids.reshape_symint({rows});
        return dim == 0
                   ? reduce(values, vector, groups)
                   : reduce(values.movedim(dim, 0), vector, groups).movedim(0, dim).contiguous();
    }

    // Each batch, and each column with ids of its own, gets groups of its own. The id is the most
    // significant part of their numbers, so an id that is out of range stays so.
    checked_size(ids.flatten(), groups, label);
    const c10::SymInt batches = product_of(shape.slice(0, dim));
    const c10::SymInt columns = per_column ? product_of(shape.slice(dim + 1)) : 1;
    const c10::SymInt width = per_column ? 1 : product_of(shape.slice(dim + 1));
    Sizes covered = shape.vec();
    std::fill(covered.begin() + (per_column ? values.dim() : dim + 1), covered.end(), 1);
    const at::Tensor own = at::arange(batches * columns, ids.options().dtype(at::kLong));
    const at::Tensor flat = as_type(ids, at::kLong)
                                .expand_symint(covered)
                                .reshape_symint({batches, rows, columns})
                                .mul(batches * columns)
                                .add(own.view_symint({batches, 1, columns}));
    at::Tensor out = reduce(values.reshape_symint({batches * rows * columns, width}),
                            flat.flatten(), groups * batches * columns);
    if (gives_positions(op)) {
        const at::Tensor positions = out.div(columns.max(1), "floor").remainder(rows.max(1));
        out = positions.masked_fill(out.lt(0), -1);
    }
    Sizes result = shape.vec();
    result[dim] = groups;
    return out.view_symint({groups, batches, columns * width})
        .transpose(0, 1)
        .contiguous()
        .view_symint(result);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_primitive(library,
                     "_scatter(Tensor values, Tensor index, int dim, SymInt groups, str op,"
                     " Scalar empty, str function, ScalarType? dtype=None) -> Tensor",
                     kernels::scatter);
    define_primitive(
        library,
        "_gather(Tensor reduced, Tensor index, int dim, SymInt rows, str function) -> Tensor",
        kernels::gather);
    library.impl("_scatter", torch::dispatch(c10::DispatchKey::Autograd, differentiable_scatter));
    library.impl("_gather", torch::dispatch(c10::DispatchKey::Autograd, differentiable_gather));
}

} // namespace keyreduce::detail
