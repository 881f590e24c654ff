// Defines the operator `_edge_product`, and calls it.

#include "torch_ops/edge_product/edge_product.hpp"

#include "torch_ops/backend/eager.hpp"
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
    // On a small graph, two trips through the dispatcher take half as long as the sweep.
    if (is_eager(product.graph.tensors(), operands_of(product))) {
        return traverse_edges(product).out;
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
