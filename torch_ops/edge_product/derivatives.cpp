// The derivatives of the edge product. Each is an edge product again, so every order follows.
//
// Take `out[v] = Σ w[e] x[u] r[t]`, summed over the edges e from u to v, of type t. Then
//
//   grad_x[u] = Σ w[e] grad[v] r[t]        summed over the edges from u
//   grad_r[t] = Σ w[e] grad[v] x[u]        summed over the edges of type t
//   grad_w[e] = dot(grad[v], x[u] r[t])    summed over the columns
//
// So an operand's gradient is the same product, with `grad` in that operand's place, and with that
// operand's axis as the target. linearised.hpp first turns a mean, min or max into such a sum.

#include <algorithm>
#include <iterator>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/library.h>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/edge_product/arguments.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/edge_product/linearised.hpp"

namespace keyreduce::detail::autograd {
namespace {

using spmm::Partial;

const Partial& partial_of(const Message& message, std::size_t operand) {
    return spmm::rules_of(message.formula).partials.at(operand);
}

/// Returns the positions of the operands of `message` that `partial` reads.
std::vector<std::size_t> operands_read_by(const Message& message, const Partial& partial) {
    std::vector<std::size_t> others;
    for (const char letter : partial.reads) {
        if (std::cmp_less(letter - 'a', message.operands.size())) {
            others.push_back(letter - 'a');
        }
    }
    return others;
}

/// Returns `rows` times the coefficient of `partial`, which is 1, -1 or -1 / x². `rows` has the
/// shape of the operand `x`.
at::Tensor with_coefficient(const Partial& partial, const at::Tensor& rows, const at::Tensor& x) {
    if (partial.coefficient == Partial::minus_inverse_square) {
        // A node without edges may hold 0 or NaN, and its gradient must still be 0.
        const at::Tensor divisor =
            x.masked_fill(rows.eq(0).logical_and(x.abs().gt(0).logical_not()), 1);
        return rows.div(divisor).div(divisor).neg();
    }
    return partial.coefficient == Partial::minus_one ? rows.neg() : rows;
}

/// Applies the chain rule for one operand x of `message`. It returns the message
///
///   partial.formula(change, the operands that `partial` reads) * scale
///
/// which is `change * ∂message/∂x`, except for the factor that `with_coefficient` supplies.
/// `change` is the result's gradient in reverse mode, and the tangent of x in forward mode.
Message chain_rule(const Message& message, const Partial& partial, const Operand& change) {
    Message result{partial.formula, {change}, message.scale};
    for (const std::size_t other : operands_read_by(message, partial)) {
        result.operands.push_back(message.operands[other]);
    }
    return result;
}

/// The shape and type of an input. The backward pass knows them even if it did not save the input.
struct Metadata {
    c10::SymIntArrayRef shape;
    at::ScalarType type;
};

/// Computes the gradients of the inputs of a product, which are its operands and its scale.
class Gradients {
public:
    Gradients(const Linearised& linear, const at::Tensor& grad)
        : linear_(linear), message_(linear.product.message),
          grad_{linear.divided(grad), linear.product.target},
          compute_dtype_(compute_type(linear.product.type)) {}

    /// Returns `grad_x[i] = Σ grad * ∂message/∂x` for the operand x at `index`. The sum is over the
    /// edges that read row i of x.
    at::Tensor of_operand(std::size_t index, const Metadata& input) const {
        const Operand& operand = message_.operands[index];
        const Partial& partial = partial_of(message_, index);
        Message message = chain_rule(message_, partial, grad_);
        if (linear_.product.aggregation == Aggregation::dot) {
            // The gradient of a dot is one number per head, so it serves as the scale.
            message.operands.erase(message.operands.begin());
            message.scale = grad_;
        }
        // An operand that was broadcast across the columns gets the sum over them, which is a dot.
        const bool is_scalar = is_one(input.shape[2]) && !is_one(grad_.tensor.sym_size(2));
        // A gradient that is still to be summed or divided must not be rounded to 16 bits first.
        const bool unfinished = is_scalar || partial.coefficient == Partial::minus_inverse_square ||
                                (is_one(input.shape[1]) && !is_one(grad_.tensor.sym_size(1)));
        const at::Tensor sums =
            is_scalar && message.formula == Formula::mul && !message.scale
                ? per_row(operand.axis, dot(std::move(message.operands)))
                : linear_.run(std::move(message),
                              operand.axis == Axis::edge ? Aggregation::none : Aggregation::sum,
                              operand.axis, unfinished ? compute_dtype_ : input.type);
        return as_type(with_coefficient(partial, sum_to_size(sums, input), operand.tensor),
                       input.type);
    }

    /// Returns `grad_w[e] = dot(grad, formula(operands))` for the scale w, summed along its `axis`.
    at::Tensor of_scale(Axis axis, const Metadata& input) const {
        const std::vector<Operand>& operands = message_.operands;
        const auto dot_with = [&](std::size_t first, std::size_t last) {
            std::vector<Operand> factors{grad_};
            for (std::size_t i = first; i < last; ++i) {
                factors.push_back(operands[i]);
            }
            return dot(std::move(factors));
        };
        // A formula that takes a scale is either a product, or the sum or difference of two halves,
        // such as `a * b + c * d`. The dot of a sum is the sum of the halves' dots.
        const std::size_t count = operands.size();
        const at::Tensor sums =
            message_.formula == Formula::mul
                ? dot_with(0, count)
                : dot_with(0, count / 2)
                      .add(dot_with(count / 2, count), message_.formula == Formula::sub ? -1 : 1);
        return as_type(sum_to_size(per_row(axis, sums), input), input.type);
    }

    /// Returns whether `of_first_and_scale` can be used. It calls the kernel directly, so its
    /// results have no derivatives, and nothing may be recording or tracing them.
    bool shares_a_traversal() const {
        // A fused dot over wider rows than this would not be accurate enough.
        constexpr std::int64_t widest = 4096;
        if (message_.formula != Formula::mul || !message_.scale || message_.operands.empty() ||
            message_.operands[0].axis == Axis::edge ||
            linear_.product.aggregation != Aggregation::sum) {
            return false;
        }
        Tensors all = operands_of(linear_.product);
        all.push_back(grad_.tensor);
        if (!is_eager(linear_.product.graph.tensors(), all)) {
            return false;
        }
        const at::IntArrayRef shape = grad_.tensor.sizes().slice(1);
        return message_.operands[0].tensor.sizes().slice(1) == shape && shape[0] * shape[1] > 0 &&
               shape[1] <= widest;
    }

    /// Returns the gradients of the first operand and of the scale. Both read `grad` at every edge,
    /// so one traversal computes both. For `out[v] = Σ w[e] x[u]`, they are
    /// `grad_x[u] = Σ w[e] grad[v]` and `grad_w[e] = dot(grad[v], x[u])`.
    std::pair<at::Tensor, at::Tensor> of_first_and_scale(const Metadata& first, Axis scale_axis,
                                                         const Metadata& scale) const {
        const Operand& operand = message_.operands[0];
        const SumAndDots both =
            traverse_edges(linear_.with(chain_rule(message_, partial_of(message_, 0), grad_),
                                        Aggregation::sum, operand.axis, first.type),
                           operand);
        return {both.out, as_type(sum_to_size(per_row(scale_axis, both.dots), scale), scale.type)};
    }

private:
    /// Returns, for each edge and head, the sum over the columns of the product of `factors`.
    at::Tensor dot(std::vector<Operand> factors) const {
        return linear_.run({Formula::mul, std::move(factors)}, Aggregation::dot, Axis::edge,
                           compute_dtype_);
    }

    /// Sums rows that belong to edges into one row per id of `axis`.
    at::Tensor per_row(Axis axis, const at::Tensor& per_edge) const {
        if (axis == Axis::edge) {
            return per_edge;
        }
        return edge_product({.graph = linear_.product.graph,
                             .message = {Formula::mul, {{per_edge, Axis::edge}}},
                             .target = axis,
                             .type = compute_dtype_});
    }

    /// Undoes broadcasting: sums over the heads and the columns in which the input has a size of 1.
    static at::Tensor sum_to_size(at::Tensor sums, const Metadata& input) {
        for (const int dim : {1, 2}) {
            if (is_one(input.shape[dim]) && !is_one(sums.sym_size(dim))) {
                sums = sums.sum(dim, /*keepdim=*/true);
            }
        }
        return sums.expand_symint(input.shape);
    }

    const Linearised& linear_;
    const Message& message_;
    Operand grad_;
    at::ScalarType compute_dtype_;
};

/// Returns for each input whether the backward pass reads its values. A min or max reads them all,
/// because it computes each message again.
std::vector<bool> inputs_to_save(const EdgeProduct& product, at::TensorList inputs) {
    const Message& message = product.message;
    const std::size_t count = message.operands.size();
    std::vector<bool> needed(inputs.size(), is_min_or_max(product.aggregation));
    for (std::size_t i = 0; i < count; ++i) {
        if (message.scale) {
            needed[i] = needed[i] || inputs[count].requires_grad();
            needed[count] = needed[count] || inputs[i].requires_grad();
        }
        if (inputs[i].requires_grad()) {
            const Partial& partial = partial_of(message, i);
            for (const std::size_t other : operands_read_by(message, partial)) {
                needed[other] = true;
            }
            needed[i] = needed[i] || partial.coefficient == Partial::minus_inverse_square;
        }
    }
    return needed;
}

/// The positions in the `words` of a product's context.
enum ProductWord : std::uint8_t { formula_word, aggregation_word, forward_formula_word };

/// The positions in the `numbers` of a product's context. Three lists start at `first_role`: the
/// role of each tensor of the product, the axis of each, and the type of each input.
enum ProductNumber : std::uint8_t { target_number, type_number, shares_ties_number, first_role };

/// The `sizes` of a product's context are the rows, heads and width of each input in turn.
constexpr std::size_t sizes_per_input = 3;

/// The backward formula. `record_product` makes the context and the saved tensors that it reads.
Tensors edge_product_backward(const BackwardCall& call) {
    const Context& context = call.context;
    const at::Tensor& extremum = call.saved.back();
    const std::size_t operands = call.saved.size() - 1;
    const at::IntArrayRef numbers = context.numbers;
    const at::IntArrayRef roles = numbers.slice(first_role, operands);
    const at::IntArrayRef axes = numbers.slice(first_role + operands, operands);
    const at::IntArrayRef types = numbers.slice(first_role + (2 * operands));
    const auto metadata = [&](std::size_t input) {
        return Metadata{
            c10::SymIntArrayRef(context.sizes).slice(sizes_per_input * input, sizes_per_input),
            static_cast<at::ScalarType>(types[input])};
    };
    const Linearised linear(
        parse_product(context.stored, at::TensorList(call.saved).slice(0, operands), roles, axes,
                      context.words[formula_word], context.words[aggregation_word],
                      numbers[target_number], context.words[forward_formula_word],
                      static_cast<at::ScalarType>(numbers[type_number]), /*empty=*/0,
                      numbers[shares_ties_number] != 0),
        extremum);
    const Gradients gradients(linear, call.grad);
    Tensors result(types.size());
    const std::size_t last = result.size() - 1;
    if (call.needed[0] && call.needed[last] && gradients.shares_a_traversal()) {
        std::tie(result[0], result[last]) = gradients.of_first_and_scale(
            metadata(0), static_cast<Axis>(axes[last]), metadata(last));
    }
    for (std::size_t i = 0; i < result.size(); ++i) {
        if (call.needed[i] && !result[i].defined()) {
            result[i] = roles[i] == FlatProduct::scale
                            ? gradients.of_scale(static_cast<Axis>(axes[i]), metadata(i))
                            : gradients.of_operand(i, metadata(i));
        }
    }
    return result;
}

/// Makes `out` differentiable in reverse mode. It saves the tensors of the product and then
/// `extremum`. An input whose values the backward pass does not read is saved as an undefined
/// tensor.
void record_product(const EdgeProduct& product, at::TensorList inputs, const at::Tensor& out,
                    const at::Tensor& extremum) {
    FlatProduct flat(product);
    Context context{.stored = product.graph.tensors(),
                    .words = {std::string(flat.formula), std::string(flat.aggregation),
                              std::string(flat.forward_formula)},
                    .numbers = {static_cast<std::int64_t>(product.target),
                                static_cast<std::int64_t>(product.type),
                                product.shares_ties ? 1 : 0}};
    std::ranges::copy(flat.roles, std::back_inserter(context.numbers));
    std::ranges::copy(flat.axes, std::back_inserter(context.numbers));
    Tensors saved = std::move(flat.operands);
    const std::vector<bool> needed = inputs_to_save(product, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        context.numbers.push_back(static_cast<std::int64_t>(inputs[i].scalar_type()));
        std::ranges::copy(inputs[i].sym_sizes(), std::back_inserter(context.sizes));
        saved[i] = needed[i] ? saved[i] : at::Tensor();
    }
    saved.push_back(extremum);
    record("EdgeProductBackward", out, inputs, saved, edge_product_backward, std::move(context));
}

/// Returns the forward-mode tangent of the result, `Σ tangent(x) * ∂message/∂x`. That is one edge
/// product for each input x that has a tangent.
at::Tensor tangent_of_product(EdgeProduct product, at::TensorList inputs,
                              const at::Tensor& extremum) {
    product.message = mapped(product.message, primal_of);
    const Linearised linear(std::move(product), extremum);
    const Message& message = linear.product.message;
    at::Tensor total;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        const at::Tensor tangent = tangent_of(inputs[i]);
        if (!tangent.defined()) {
            continue;
        }
        Message changed = message;
        if (i < message.operands.size()) {
            const auto& [tensor, axis] = message.operands[i];
            const Partial& partial = partial_of(message, i);
            changed =
                chain_rule(message, partial, {with_coefficient(partial, tangent, tensor), axis});
        } else if (changed.scale) {
            changed.scale->tensor = tangent;
        }
        const at::Tensor term =
            linear.run(std::move(changed), linear.product.aggregation, linear.product.target,
                       compute_type(linear.product.type));
        total = total.defined() ? total.add(term) : term;
    }
    return linear.divided(total);
}

} // namespace

at::Tensor with_derivatives(const EdgeProduct& product,
                            FunctionRef<at::Tensor(at::ScalarType)> compute) {
    const at::ScalarType type = product.type;
    Tensors inputs = operands_of(product);
    // The tensors of an `ArgMask` are constants, and not inputs.
    inputs.resize(product.message.operands.size() + (product.message.scale ? 1 : 0));
    const bool reverse = requires_grad(inputs);
    const bool forward =
        std::ranges::any_of(inputs, [](const at::Tensor& x) { return tangent_of(x).defined(); });

    at::Tensor extremum;
    at::Tensor out = below_autograd([&] {
        if (!is_min_or_max(product.aggregation) || !(reverse || forward)) {
            return compute(type);
        }
        // The backward pass compares each message with the result, so it needs the result before
        // that is rounded to 16 bits.
        extremum = compute(compute_type(type));
        // The caller may edit the result in place, so the backward pass keeps a tensor of its own.
        return reverse && extremum.scalar_type() == type ? extremum.clone()
                                                         : as_type(extremum, type);
    });
    extremum = extremum.defined() ? extremum.detach() : extremum;
    if (reverse) {
        record_product(product, inputs, out, extremum);
    }
    if (forward) {
        set_tangent(out, as_type(tangent_of_product(product, inputs, extremum), type)
                             .expand_as(out)
                             .contiguous());
    }
    return out;
}

namespace {

at::Tensor differentiable_edge_product(at::TensorList graph, at::TensorList operands,
                                       at::IntArrayRef roles, at::IntArrayRef axes,
                                       std::string_view formula, std::string_view aggregation,
                                       std::int64_t target, std::string_view forward_formula,
                                       at::ScalarType type, double empty, bool shares_ties) {
    const EdgeProduct product = parse_product(graph, operands, roles, axes, formula, aggregation,
                                              target, forward_formula, type, empty, shares_ties);
    return with_derivatives(product, [&](at::ScalarType result_type) {
        EdgeProduct typed = product;
        typed.type = result_type;
        return edge_product(typed);
    });
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_edge_product", differentiable_edge_product);
}

} // namespace keyreduce::detail::autograd
