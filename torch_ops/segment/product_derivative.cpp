// The second and higher derivatives of a product. They never divide, so zeros need no special case.
//
// For directions d₁ to dₖ, let each row be the number `x + ε₁ d₁ + ... + εₖ dₖ`, with εᵢ² = 0. Let
// W(x, d₁, ..., dₖ)[r] be the coefficient of ε₁ ⋯ εₖ in the product of the other rows of r's group.
// For k = 0 those are the row weights, and in general it is their derivative in those directions.
// W is linear in each direction, and `Σ g W` is symmetric in g and the directions. So
//
//   the gradient of x  is  W(x, d₁, ..., dₖ, g)
//   the gradient of dᵢ is  W with g in the place of dᵢ
//
// and every order follows.

#include <vector>

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/segment/kernels.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {
namespace {

/// A polynomial in the ε. The bits of a position say which ε its coefficient belongs to.
using DualNumber = std::vector<at::Tensor>;

/// Returns the coefficient at position `set` in the product of `a` and `b`.
at::Tensor coefficient_of_product(const DualNumber& a, const DualNumber& b, std::size_t set) {
    at::Tensor sum = a[0].mul(b[set]);
    for (std::size_t part = set; part != 0; part = (part - 1) & set) {
        sum.addcmul_(a[part], b[set ^ part]);
    }
    return sum;
}

/// Returns for each row the product of the rows that come before it in its group, or after it if
/// `direction` is -1. `available` counts those rows. Each step doubles the number of factors.
DualNumber exclusive_products(const DualNumber& rows, const at::Tensor& available,
                              std::int64_t direction, std::int64_t longest) {
    const auto shifted = [&](DualNumber number, std::int64_t distance) {
        const at::Tensor within_group = available.ge(distance);
        for (std::size_t set = 0; set < number.size(); ++set) {
            number[set] = at::where(within_group, number[set].roll(direction * distance, 0),
                                    set == 0 ? 1 : 0);
        }
        return number;
    };
    DualNumber products = shifted(rows, 1);
    for (std::int64_t distance = 1; distance + 1 < longest; distance *= 2) {
        const DualNumber further = shifted(products, distance);
        // A coefficient reads only those at lower positions, so it can be replaced at once.
        for (std::size_t set = products.size(); set-- > 0;) {
            products[set] = coefficient_of_product(products, further, set);
        }
    }
    return products;
}

/// Returns W of `factors`, with `other` in the place of direction `i`. For `i = 0` it is added as a
/// further direction instead.
at::Tensor with_direction(const at::Tensor& factors, std::size_t i, const at::Tensor& other,
                          const MappingTensors& mapping) {
    std::vector<at::Tensor> parts = factors.unbind(-1);
    (i == 0 ? parts.emplace_back() : parts[i]) = other;
    return product_derivative(at::stack(parts, -1), mapping);
}

at::Tensor differentiable_product_derivative(const at::Tensor& factors, const at::Tensor& offsets,
                                             const at::Tensor& order, const at::Tensor& inverse) {
    const MappingTensors mapping{offsets, order, inverse};
    at::Tensor out = autograd::below_autograd([&] { return product_derivative(factors, mapping); });
    autograd::record("ProductDerivativeBackward", out, factors, {factors, offsets, order, inverse},
                     [](const autograd::BackwardCall& call) -> autograd::Tensors {
                         const auto& saved = call.saved;
                         autograd::Tensors grads;
                         while (saved[0].sym_size(-1) > std::int64_t{std::ssize(grads)}) {
                             grads.push_back(with_direction(saved[0], grads.size(), call.grad,
                                                            {saved[1], saved[2], saved[3]}));
                         }
                         return {at::stack(grads, -1)};
                     });
    if (const at::Tensor tangent = autograd::tangent_of(factors); tangent.defined()) {
        const std::vector<at::Tensor> changes = tangent.unbind(-1);
        at::Tensor sum;
        for (std::size_t i = 0; i < changes.size(); ++i) {
            const at::Tensor term =
                with_direction(autograd::primal_of(factors), i, changes[i], mapping);
            sum = i == 0 ? term : sum.add(term);
        }
        autograd::set_tangent(out, sum);
    }
    return out;
}

} // namespace

at::Tensor kernels::product_derivative(const at::Tensor& factors, const at::Tensor& offsets,
                                       const at::Tensor& order, const at::Tensor& inverse) {
    const Argument argument{"_product_derivative", "factors"};
    check_floats(factors, argument);
    // The work triples with each further order.
    constexpr std::int64_t highest_order = 12;
    TORCH_CHECK_VALUE(factors.dim() >= 2 && factors.size(-1) >= 1 &&
                          factors.size(-1) <= highest_order,
                      "keyreduce: 'prod' has derivatives up to order ", highest_order,
                      ", got factors of the shape ", factors.sizes());
    const MappingTensors mapping{offsets, order, inverse};
    const OnDevice backend(factors.device());
    const CheckedMapping checked(mapping, factors, *backend);
    const Mapping& sizes = checked.view();
    check_row_count(factors, argument, sizes.rows, "the mapping");
    if (!mapping.compact()) {
        backend->check_ids(order.contiguous(), sizes.rows,
                           "keyreduce.Plan: the plan is damaged: its stored order");
        backend->check_order({checked.view().order}, {checked.view().inverse}, sizes.rows,
                             "keyreduce.Plan: the plan");
    }

    const at::Tensor sorted =
        (mapping.compact() ? factors : factors.index_select(0, order)).to(at::kDouble);
    const at::Tensor x = sorted.select(-1, 0);
    DualNumber rows(std::size_t{1} << (factors.size(-1) - 1), at::zeros_like(x));
    for (std::int64_t i = 0; i < factors.size(-1); ++i) {
        rows[(std::size_t{1} << i) / 2] = sorted.select(-1, i);
    }
    const MappingTensors in_order = MappingTensors::from_offsets(offsets, sizes.rows);
    const at::Tensor entries = at::arange(sizes.rows, offsets.options());
    const auto offset_of_group = [&](std::int64_t shift) {
        return detail::broadcast(offsets.narrow(0, shift, sizes.groups), in_order);
    };
    const at::Tensor before = as_column_for(entries.sub(offset_of_group(0)), x);
    const at::Tensor after = as_column_for(offset_of_group(1).sub(entries).sub(1), x);
    // Reading the longest group from a GPU would make the host wait.
    const std::int64_t longest =
        factors.is_cpu() && sizes.rows > 0 ? before.max().item<std::int64_t>() + 1 : sizes.rows;
    const at::Tensor result =
        coefficient_of_product(exclusive_products(rows, before, 1, longest),
                               exclusive_products(rows, after, -1, longest), rows.size() - 1)
            .to(factors.scalar_type())
            .contiguous();
    return mapping.compact() ? result : at::zeros_like(result).index_copy_(0, order, result);
}

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_product_derivative", differentiable_product_derivative);
}

} // namespace keyreduce::detail
