// The operator of `keyreduce.PotentialModule`, and its primitive.
//
// The evaluator runs its reverse pass right after its forward pass, and keeps no activations
// between calls. So a call whose vectors require a gradient also computes `∂(Σ energies)/∂vectors`,
// and saves that. The backward pass only scales it, if the upstream gradient is the same at both
// ends of every edge. That covers a total, and a weight for each system of a batch. For any other
// upstream gradient, the evaluator runs again.

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <tuple>

#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "torch_ops/backend/host.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/potential/loaded.hpp"

namespace keyreduce::detail {
namespace {

using EnergiesAndGradients = std::tuple<at::Tensor, at::Tensor>;
using EdgeVector = std::array<double, 3>;

constexpr std::string_view potential_name = "PotentialModule";

void check_potential_call(const at::Tensor& file, const at::Tensor& numbers,
                          const at::Tensor& edge_index, const at::Tensor& vectors) {
    const Argument of_file{potential_name, "file"};
    const Argument of_numbers{potential_name, "numbers"};
    const Argument of_index{potential_name, "edge_index"};
    const Argument of_vectors{potential_name, "edge_vectors"};
    for (const auto& [tensor, argument] :
         {Named{file, of_file}, Named{numbers, of_numbers}, Named{edge_index, of_index},
          Named{vectors, of_vectors}}) {
        check_rows(tensor, argument);
        TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_meta(), argument,
                          " must be on the CPU, got ", tensor.device(),
                          ". On a GPU, use keyreduce.accelerate");
    }
    TORCH_CHECK_TYPE(file.scalar_type() == at::kByte && file.dim() == 1, of_file,
                     " must be a vector of uint8");
    for (const auto& [tensor, argument] :
         {Named{numbers, of_numbers}, Named{edge_index, of_index}}) {
        TORCH_CHECK_TYPE(at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false), argument,
                         " must hold integers, got ", tensor.scalar_type());
    }
    TORCH_CHECK_TYPE(vectors.scalar_type() == at::kFloat || vectors.scalar_type() == at::kDouble,
                     of_vectors, " must be float32 or float64, got ", vectors.scalar_type());
    TORCH_CHECK_VALUE(numbers.dim() == 1, of_numbers, " must have the shape [atoms], got ",
                      numbers.sym_sizes());
    TORCH_CHECK_VALUE(edge_index.dim() == 2 && same_size(edge_index.sym_size(0), 2), of_index,
                      " must have the shape [2, edges], got ", edge_index.sym_sizes());
    TORCH_CHECK_VALUE(vectors.dim() == 2 && same_size(vectors.sym_size(1), 3) &&
                          same_size(vectors.sym_size(0), edge_index.sym_size(1)),
                      of_vectors, " must have the shape [edges, 3] = [", edge_index.sym_size(1),
                      ", 3], got ", vectors.sym_sizes());
}

/// Views a contiguous tensor as a list of `Row`.
template <class Row> std::span<const Row> span_of_rows(const at::Tensor& tensor) {
    return {static_cast<const Row*>(tensor.const_data_ptr()), tensor.nbytes() / sizeof(Row)};
}

at::Tensor dense_as(const at::Tensor& tensor, at::ScalarType type) {
    return tensor.to(type).resolve_neg().contiguous();
}

/// Writes `weights[centre] · unweighted[edge]` for each edge, and returns true, unless some edge
/// joins two atoms of different weights.
bool scale_by_centre(const potential::AtomGraph& graph, std::span<const double> weights,
                     std::span<const EdgeVector> unweighted, std::span<EdgeVector> gradients) {
    for (std::size_t edge = 0; edge < gradients.size(); ++edge) {
        const auto centre = static_cast<std::size_t>(graph.centres[edge]);
        const auto neighbour = static_cast<std::size_t>(graph.neighbours[edge]);
        if (std::max(centre, neighbour) >= weights.size() ||
            weights[centre] != weights[neighbour]) {
            return false;
        }
        std::ranges::transform(unweighted[edge], gradients[edge].begin(),
                               [&](double one) { return weights[centre] * one; });
    }
    return true;
}

/// Without `weights`, returns the energies, and the gradient of their sum if `with_gradient`. With
/// `weights`, returns only the gradient of `Σ weights · energies`, for which it may use the
/// `unweighted` gradient. A result that is left out has no rows.
EnergiesAndGradients potential_kernel(const at::Tensor& file, const at::Tensor& numbers,
                                      const at::Tensor& edge_index, const at::Tensor& vectors,
                                      bool with_gradient, const std::optional<at::Tensor>& weights,
                                      const std::optional<at::Tensor>& unweighted) {
    check_potential_call(file, numbers, edge_index, vectors);
    const std::int64_t edges = vectors.size(0);
    TORCH_CHECK_VALUE(!weights || (weights->is_cpu() && weights->sizes() == numbers.sizes()),
                      "keyreduce._potential: weights must have one entry per atom, on the CPU");
    TORCH_CHECK_VALUE(!unweighted ||
                          (unweighted->is_cpu() && unweighted->sizes() == vectors.sizes()),
                      "keyreduce._potential: unweighted must be like edge_vectors");

    const at::Tensor wide_numbers = dense_as(numbers, at::kLong);
    const at::Tensor wide_index = dense_as(edge_index, at::kLong);
    const at::Tensor wide_vectors = dense_as(vectors, at::kDouble);
    const at::TensorOptions float64 = wide_vectors.options();
    const at::Tensor wide_weights =
        weights ? dense_as(*weights, at::kDouble) : at::empty(0, float64);
    const std::span<const std::int64_t> ends = span_of_rows<std::int64_t>(wide_index);
    const potential::AtomGraph graph{span_of_rows<std::int64_t>(wide_numbers), ends.first(edges),
                                     ends.last(edges), span_of_rows<EdgeVector>(wide_vectors)};

    const at::Tensor energies = at::empty(weights ? 0 : numbers.size(0), float64);
    const at::Tensor gradients = at::empty({with_gradient || weights ? edges : 0, 3}, float64);
    const std::span<EdgeVector> rows(static_cast<EdgeVector*>(gradients.mutable_data_ptr()),
                                     gradients.size(0));
    const bool is_scaled =
        weights && unweighted &&
        scale_by_centre(graph, span_of_rows<double>(wide_weights),
                        span_of_rows<EdgeVector>(dense_as(*unweighted, at::kDouble)), rows);
    if (!is_scaled) {
        try {
            const std::vector<double> computed =
                loaded_potential(file.contiguous())
                    ->compute(graph, span_of_rows<double>(wide_weights), rows, host::threads(),
                              host::check_signals);
            std::copy_n(computed.begin(), energies.numel(), energies.mutable_data_ptr<double>());
        } catch (const std::invalid_argument& error) {
            TORCH_CHECK_VALUE(false, "keyreduce.", potential_name, ": ", error.what());
        }
    }
    return {energies.to(vectors.scalar_type()), gradients.to(vectors.scalar_type())};
}

template <class... Args> EnergiesAndGradients call_potential(Args&&... args) {
    return call_primitive<potential_kernel>("reduce::_potential", std::forward<Args>(args)...);
}

[[noreturn]] void refuse_potential_derivative(std::string_view which) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "keyreduce.", potential_name, ": a frozen potential has no ",
                                which, ". Use keyreduce.accelerate on the model that was frozen");
}

/// The saved tensors are the first four arguments, and the unweighted gradient if there is one.
autograd::Tensors potential_backward(const autograd::BackwardCall& call) {
    const autograd::Tensors& saved = call.saved;
    const auto unweighted = saved.size() > 4 ? std::optional(saved[4]) : std::nullopt;
    return {std::get<1>(call_potential(saved[0], saved[1], saved[2], saved[3], true,
                                       std::optional(call.grad), unweighted))};
}

EnergiesAndGradients differentiable_potential(const at::Tensor& file, const at::Tensor& numbers,
                                              const at::Tensor& edge_index,
                                              const at::Tensor& vectors, bool with_gradient,
                                              const std::optional<at::Tensor>& weights,
                                              const std::optional<at::Tensor>& unweighted) {
    const autograd::Tensors inputs{vectors, weights.value_or(vectors)};
    if (autograd::tangent_of(inputs[0]).defined() || autograd::tangent_of(inputs[1]).defined()) {
        refuse_potential_derivative("derivative in forward mode");
    }
    const auto [energies, gradients] = autograd::below_autograd([&] {
        return call_potential(file, numbers, edge_index, vectors, with_gradient, weights,
                              unweighted);
    });
    if (!weights && autograd::requires_grad(vectors)) {
        autograd::Tensors saved{file, numbers, edge_index, vectors};
        if (with_gradient) {
            saved.push_back(gradients.detach());
        }
        autograd::record("PotentialBackward", energies, vectors, saved, potential_backward);
    }
    if (weights) {
        autograd::record("PotentialGradientBackward", gradients, inputs, {},
                         [](const autograd::BackwardCall&) -> autograd::Tensors {
                             refuse_potential_derivative("second derivative");
                         });
    }
    return {energies, gradients};
}

at::Tensor potential_energies(const at::Tensor& file, const at::Tensor& numbers,
                              const at::Tensor& edge_index, const at::Tensor& vectors) {
    check_potential_call(file, numbers, edge_index, vectors);
    const std::optional<at::Tensor> none;
    return std::get<0>(call_potential(file, numbers, edge_index, vectors,
                                      autograd::requires_grad(vectors), none, none));
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_composite(
        library,
        "potential(Tensor file, Tensor numbers, Tensor edge_index, Tensor edge_vectors) -> Tensor",
        potential_energies);
    define_primitive(library,
                     "_potential(Tensor file, Tensor numbers, Tensor edge_index, "
                     "Tensor edge_vectors, bool with_gradient, Tensor? weights, "
                     "Tensor? unweighted) -> (Tensor, Tensor)",
                     potential_kernel);
}

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_potential", differentiable_potential);
}

} // namespace keyreduce::detail
