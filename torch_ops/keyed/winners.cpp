// The operator `_take_winners`, which turns the positions of an argmin or argmax into the results
// of torch_scatter's min and max. It is a composite of a gather and two masks. An eager call on the
// CPU runs one loop instead, since those steps would cost more than a small reduction does.

#include "torch_ops/keyed/winners.hpp"

#include <stdexcept>
#include <string>
#include <tuple>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/host.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/keyed/padding.hpp"
#include "torch_ops/segment/scatter.hpp"

namespace keyreduce::detail {
namespace {

/// Returns whether the loops of reduce/cpu/scatter/winners.hpp can read `data`, whose shape must be
/// that of `positions` in all dimensions but `dim`.
bool has_winner_loops(const at::Tensor& data, const at::Tensor& positions, std::int64_t dim) {
    const auto is_dense = [](const at::Tensor& tensor) {
        return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested();
    };
    return is_untransformed(positions, {data, positions}) && is_dense(data) &&
           is_dense(positions) && !data.is_complex() && data.element_size() >= 2 &&
           positions.scalar_type() == at::kLong && positions.is_contiguous() &&
           positions.dim() == data.dim() &&
           positions.sizes().slice(0, dim).equals(data.sizes().slice(0, dim)) &&
           positions.sizes().slice(dim + 1).equals(data.sizes().slice(dim + 1));
}

/// Calls `run(winners, threads)` for positions among `rows` rows.
template <class Run>
void with_winners(const at::Tensor& positions, std::int64_t dim, std::int64_t rows,
                  std::int64_t element_bytes, std::string_view function, Run run) {
    const at::IntArrayRef shape = positions.sizes();
    const host::Winners winners{{c10::multiply_integers(shape.slice(0, dim)), rows, shape[dim],
                                 c10::multiply_integers(shape.slice(dim + 1))},
                                positions.const_data_ptr<std::int64_t>(),
                                element_bytes};
    try {
        run(winners, host::threads());
    } catch (const std::out_of_range& error) {
        TORCH_CHECK_INDEX(false, Argument{function, "positions"}, " are damaged: ", error.what());
    }
}

/// The node saves the positions. Its context holds the function, `dim` and the number of rows.
autograd::Tensors winners_backward(const autograd::BackwardCall& call) {
    const at::Tensor& positions = call.saved[0];
    const std::int64_t dim = call.context.numbers[0];
    const c10::SymInt& rows = call.context.sizes[0];
    const std::string& function = call.context.words[0];
    if (autograd::requires_grad(call.grad) || !has_winner_loops(call.grad, positions, dim)) {
        return {scatter(call.grad.masked_fill(positions.lt(0), 0), positions.clamp_min(0), dim,
                        rows, "sum", 0, function)};
    }
    const at::Tensor grad = call.grad.contiguous();
    at::DimVector shape(grad.sizes());
    shape[dim] = rows.expect_int();
    at::Tensor out = cpu_backend().allocate(shape, grad.options());
    with_winners(positions, dim, shape[dim], grad.element_size(), function,
                 [&](const host::Winners& winners, int threads) {
                     host::place_winners(winners, grad.const_data_ptr(), out.mutable_data_ptr(),
                                         threads);
                 });
    return {out};
}

std::tuple<at::Tensor, at::Tensor> take_in_one_loop(const at::Tensor& src,
                                                    const at::Tensor& positions, std::int64_t dim,
                                                    std::string_view function) {
    at::Tensor values = cpu_backend().allocate(positions.sizes(), src.options());
    at::Tensor marked = cpu_backend().allocate(positions.sizes(), positions.options());
    with_winners(positions, dim, src.size(dim), src.element_size(), function,
                 [&](const host::Winners& winners, int threads) {
                     host::take_winners(winners, src.const_data_ptr(), values.mutable_data_ptr(),
                                        marked.mutable_data_ptr<std::int64_t>(), threads);
                 });
    if (autograd::requires_grad(src) && !autograd::is_below_autograd()) {
        autograd::record(
            "WinnersBackward", values, src, positions, winners_backward,
            {.words = {std::string(function)}, .numbers = {dim}, .sizes = {src.sym_size(dim)}});
    }
    return {std::move(values), std::move(marked)};
}

} // namespace

std::tuple<at::Tensor, at::Tensor> take_winners(const at::Tensor& src, const at::Tensor& positions,
                                                std::int64_t dim, std::string_view function) {
    dim = checked_dim(src, dim, function);
    if (has_winner_loops(src, positions, dim) && src.is_contiguous() && src.numel() > 0) {
        return take_in_one_loop(src, positions, dim, function);
    }
    const c10::SymInt rows = src.sym_size(dim);
    const at::Tensor is_empty = positions.lt(0);
    const at::Tensor marked = positions.masked_fill(is_empty, rows);
    // On a GPU, the backward pass of our gather would sort one id per element of `src`. That of
    // torch is deterministic here, because only zeros are added to the same place.
    const auto take = [&](const at::Tensor& from, const at::Tensor& where) {
        return src.is_cpu() ? gather(from, where, dim, where.sym_size(dim), function)
                            : from.gather(dim, where);
    };
    if (rows.maybe_as_int().value_or(0) == 0) {
        // There may be no row at all, so the empty groups are given one to read.
        return {take(padded_along(src, dim, 0, 1), marked), marked};
    }
    return {take(src, positions.clamp_min(0)).masked_fill(is_empty, 0), marked};
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_composite(
        library,
        "_take_winners(Tensor src, Tensor positions, int dim, str function) -> (Tensor, Tensor)",
        take_winners);
}

} // namespace keyreduce::detail
