// The derivatives of the primitive `_contract`. Write G for ∂ⁿF/∂xⁿ [v_1, …, v_n]. G is linear in
// W, in g and in each direction, and its derivative along a change of x is G with one more
// direction. Every derivative is therefore a call of the same primitive, and every order follows.

#include <algorithm>

#include <torch/library.h>

#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/equivariant/contraction.hpp"
#include "torch_ops/equivariant/results.hpp"

namespace keyreduce::detail::autograd {
namespace {

/// Returns the derivative of G along a `change` of one variable. The result no longer depends on
/// that variable, unless it is x.
Contraction along(Contraction contraction, std::size_t variable, const at::Tensor& change) {
    if (variable == Contraction::features) {
        contraction.directions.push_back(change);
    } else {
        contraction.values.at(variable) = change;
        contraction.differentiated.reset(variable);
    }
    return contraction;
}

/// With c the gradient of the result ∂G/∂s, the loss changes by the derivative of G along c. The
/// gradient of a direction v_d is the derivative by x of that, taken without v_d.
Tensors contraction_backward(const BackwardCall& call) {
    const at::TensorList stored = call.context.stored;
    Contraction forward =
        Contraction::parse(stored.slice(1), stored[0], call.saved, call.context.numbers[0]);
    const Contraction::PerVariable grads = in_places(forward.differentiated, call.grads);
    const std::size_t first_direction = call.saved.size() - forward.directions.size();
    forward.differentiated.reset();
    for (std::size_t variable = 0; variable < first_direction; ++variable) {
        forward.differentiated[variable] = call.needed[variable];
    }
    Tensors result(call.saved.size());
    for (std::size_t s = 0; s < grads.size(); ++s) {
        if (!grads.at(s).defined()) {
            continue;
        }
        const Contraction changed = along(forward, s, grads.at(s));
        if (changed.differentiated.any()) {
            const Contraction::PerVariable gradients = differentiate(changed);
            for (std::size_t variable = 0; variable < first_direction; ++variable) {
                add_to(result[variable], gradients.at(variable));
            }
        }
        for (std::size_t d = 0; d < forward.directions.size(); ++d) {
            if (call.needed[first_direction + d]) {
                Contraction without = changed;
                without.directions.erase(without.directions.begin() +
                                         static_cast<std::ptrdiff_t>(d));
                without.differentiated.reset().set(Contraction::features);
                add_to(result[first_direction + d], differentiate(without)[Contraction::features]);
            }
        }
    }
    return result;
}

/// The tangent of each result is the sum of its derivatives along the tangents of the operands.
Contraction::PerVariable contraction_tangents(const Contraction& dual) {
    Contraction primal = dual;
    for (at::Tensor& value : primal.values) {
        value = value.defined() ? primal_of(value) : value;
    }
    std::ranges::transform(dual.directions, primal.directions.begin(), primal_of);
    Contraction::PerVariable totals;
    const auto add = [&](const Contraction& changed) {
        const auto terms =
            changed.differentiated.any() ? differentiate(changed) : Contraction::PerVariable();
        for (std::size_t variable = 0; variable < totals.size(); ++variable) {
            add_to(totals.at(variable), terms.at(variable));
        }
    };
    for (std::size_t variable = 0; variable < dual.values.size(); ++variable) {
        if (const at::Tensor& value = dual.values.at(variable);
            value.defined() && tangent_of(value).defined()) {
            add(along(primal, variable, tangent_of(value)));
        }
    }
    for (std::size_t d = 0; d < dual.directions.size(); ++d) {
        if (const at::Tensor tangent = tangent_of(dual.directions[d]); tangent.defined()) {
            Contraction changed = primal;
            changed.directions[d] = tangent;
            add(changed);
        }
    }
    return totals;
}

Tensors differentiable_contract(at::TensorList polynomial, const at::Tensor& species,
                                at::TensorList operands, std::int64_t differentiated) {
    const Contraction contraction =
        Contraction::parse(polynomial, species, operands, differentiated);
    const Contraction::PerVariable results =
        below_autograd([&] { return differentiate(contraction); });
    Tensors outputs = defined_among(results);
    if (requires_grad(operands)) {
        Context context{.stored = {species}, .numbers = {differentiated}};
        context.stored.insert(context.stored.end(), polynomial.begin(), polynomial.end());
        record("ContractBackward", outputs, operands, operands, contraction_backward,
               std::move(context));
    }
    set_tangents(results, contraction_tangents(contraction));
    return outputs;
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_contract", differentiable_contract);
}

} // namespace keyreduce::detail::autograd
