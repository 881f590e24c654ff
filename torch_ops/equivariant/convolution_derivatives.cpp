// The derivatives of the primitive `_convolve`. The form T is linear in each of its four slots, so
// every derivative is a sum of terms of T again, with one operand replaced. Every order follows.

#include <algorithm>
#include <utility>

#include <torch/library.h>

#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/equivariant/convolution.hpp"
#include "torch_ops/equivariant/results.hpp"

namespace keyreduce::detail::autograd {
namespace {

using tensor_product::slot_count;
using Positions = std::array<std::int64_t, slot_count>;

/// The context's stored tensors are the graph, the product and the spline. Its numbers are these,
/// and then the terms.
enum ConvolutionNumber : std::uint8_t {
    graph_size,
    product_size,
    is_per_type,
    weight_type,
    first_term
};

/// Returns the `round`-th operand of each slot that needs a gradient, or -1. The primitive has one
/// result per slot, so operands that share a slot take a call each. Up to the second order, none
/// do.
Positions needed_in_round(const Convolution& forward, const std::vector<bool>& needed,
                          std::size_t round) {
    Positions chosen;
    for (int slot = 0; slot < slot_count; ++slot) {
        std::vector<std::int64_t> all;
        for (const ConvolutionTerm& term : forward.terms) {
            const std::int64_t position = term.operands.at(slot);
            if (position >= 0 && needed[position] && std::ranges::count(all, position) == 0) {
                all.push_back(position);
            }
        }
        chosen.at(slot) = round < all.size() ? all[round] : -1;
    }
    return chosen;
}

/// With g_s the gradient of the result ∂T/∂s, the loss changes by ⟨g_s, ∂T/∂s⟩ = T(slot s ← g_s).
/// The gradient of the operand in another slot r is therefore Σ_s ∂T(slot s ← g_s)/∂r.
Tensors convolution_backward(const BackwardCall& call) {
    const at::TensorList stored = call.context.stored;
    const at::IntArrayRef numbers = call.context.numbers;
    const Convolution forward =
        Convolution::parse(stored.slice(0, numbers[graph_size]),
                           stored.slice(numbers[graph_size], numbers[product_size]),
                           stored.slice(numbers[graph_size] + numbers[product_size]), call.saved,
                           numbers.slice(first_term), numbers[is_per_type] != 0,
                           static_cast<at::ScalarType>(numbers[weight_type]));
    const TensorPerSlot grads = in_places(forward.results(), call.grads);
    Convolution backward = forward;
    backward.operands.insert(backward.operands.end(), grads.begin(), grads.end());

    Tensors result(call.saved.size());
    for (std::size_t round = 0; round < forward.terms.size(); ++round) {
        const Positions chosen = needed_in_round(forward, call.needed, round);
        backward.terms.clear();
        for (const ConvolutionTerm& term : forward.terms) {
            for (int s = 0; s < slot_count; ++s) {
                ConvolutionTerm next{term.operands, {}};
                next.operands.at(s) = std::ssize(forward.operands) + s;
                for (int r = 0; r < slot_count; ++r) {
                    next.differentiated[r] =
                        r != s && chosen.at(r) >= 0 && term.operands.at(r) == chosen.at(r);
                }
                if (term.differentiated[s] && grads.at(s).defined() && next.differentiated.any()) {
                    backward.terms.push_back(next);
                }
            }
        }
        const TensorPerSlot gradients =
            backward.terms.empty() ? TensorPerSlot() : differentiate(backward);
        for (int r = 0; r < slot_count; ++r) {
            if (gradients.at(r).defined()) {
                add_to(result[chosen.at(r)], gradients.at(r));
            }
        }
    }
    return result;
}

/// With t_r the tangent of the operand in slot r, the tangent of ∂T/∂s is Σ_r ∂T(slot r ← t_r)/∂s,
/// over the slots r other than s.
TensorPerSlot convolution_tangents(const Convolution& primal) {
    Convolution changed = primal;
    changed.terms.clear();
    std::ranges::transform(primal.operands, changed.operands.begin(), primal_of);
    std::ranges::transform(primal.operands, std::back_inserter(changed.operands), tangent_of);
    for (const ConvolutionTerm& term : primal.terms) {
        for (int r = 0; r < slot_count; ++r) {
            ConvolutionTerm next = term;
            next.operands.at(r) += std::ssize(primal.operands);
            next.differentiated.reset(r);
            if (term.reads(r) && changed.operands[next.operands.at(r)].defined()) {
                changed.terms.push_back(next);
            }
        }
    }
    return changed.terms.empty() ? TensorPerSlot() : differentiate(std::move(changed));
}

Tensors differentiable_convolve(at::TensorList graph, at::TensorList product, at::TensorList spline,
                                at::TensorList operands, at::IntArrayRef terms, bool per_type,
                                at::ScalarType type) {
    const Convolution convolution =
        Convolution::parse(graph, product, spline, operands, terms, per_type, type);
    const TensorPerSlot results = below_autograd([&] { return differentiate(convolution); });
    Tensors outputs = defined_among(results);
    if (requires_grad(operands)) {
        Context context{.numbers = {std::ssize(graph), std::ssize(product), per_type ? 1 : 0,
                                    static_cast<std::int64_t>(type)}};
        context.numbers.insert(context.numbers.end(), terms.begin(), terms.end());
        for (const at::TensorList list : {graph, product, spline}) {
            context.stored.insert(context.stored.end(), list.begin(), list.end());
        }
        record("ConvolveBackward", outputs, operands, operands, convolution_backward,
               std::move(context));
    }
    set_tangents(results, convolution_tangents(convolution));
    return outputs;
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_convolve", differentiable_convolve);
}

} // namespace keyreduce::detail::autograd
