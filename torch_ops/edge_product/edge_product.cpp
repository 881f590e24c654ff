// Defines the operator `_edge_product`, and calls it.

#include "torch_ops/edge_product/edge_product.hpp"

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/edge_product/arguments.hpp"

namespace keyreduce::detail {
namespace {

at::Tensor edge_product_kernel(at::TensorList graph, at::TensorList operands, at::IntArrayRef roles,
                               at::IntArrayRef axes, std::string_view formula,
                               std::string_view aggregation, std::int64_t target,
                               std::string_view forward_formula, at::ScalarType type, double empty,
                               bool shares_ties) {
    return traverse_edges(parse_product(graph, operands, roles, axes, formula, aggregation, target,
                                        forward_formula, type, empty, shares_ties))
        .out;
}

} // namespace

at::Tensor edge_product(const EdgeProduct& product) {
    const std::vector<at::Tensor> operands = operands_of(product);
    // The dispatcher would flatten the product and validate the graph again, for autograd and for
    // the kernel. On a small graph that takes half as long as the traversal.
    if (is_untransformed(product.graph.tensors(), operands)) {
        if (!autograd::requires_grad(operands) || autograd::is_below_autograd()) {
            return traverse_edges(product).out;
        }
        return autograd::with_derivatives(product, [&](at::ScalarType result_type) {
            EdgeProduct typed = product;
            typed.type = result_type;
            return traverse_edges(typed).out;
        });
    }
    const FlatProduct flat(product);
    return call_primitive<edge_product_kernel>(
        "reduce::_edge_product", product.graph.tensors(), flat.operands, flat.roles, flat.axes,
        flat.formula, flat.aggregation, static_cast<std::int64_t>(product.target),
        flat.forward_formula, product.type, product.empty, product.shares_ties);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_primitive(
        library,
        "_edge_product(Tensor[] graph, Tensor[] operands, int[] roles, int[] axes, str formula,"
        " str gather, int target, str entrant_formula, ScalarType type, float empty,"
        " bool shares_ties) -> Tensor",
        edge_product_kernel);
}

} // namespace keyreduce::detail
