// The public functions of keyreduce/equivariant.hpp, and the same as operators for Python and
// TorchScript. They check what the user gave, and call the primitives.

#include <c10/core/GradMode.h>

#include "keyreduce/equivariant.hpp"
#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/equivariant/contraction.hpp"
#include "torch_ops/equivariant/convolution.hpp"
#include "torch_ops/equivariant/polynomial_format.hpp"
#include "torch_ops/equivariant/product_format.hpp"
#include "torch_ops/equivariant/radial_table.hpp"
#include "torch_ops/equivariant/stored_parts.hpp"
#include "torch_ops/graph/access.hpp"

namespace keyreduce::equivariant {
namespace {

using namespace detail;
using tensor_product::Slot;

/// Requires floats of this shape. `meaning` names its sizes for the error.
void check_shape(const Named& named, c10::SymIntArrayRef shape, std::string_view meaning) {
    const auto& [tensor, argument] = named;
    check_floats(tensor, argument);
    TORCH_CHECK_VALUE(std::ranges::equal(tensor.sym_sizes(), shape, same_size), argument,
                      " must have the shape [", meaning, "] = ", shape, ", got ",
                      tensor.sym_sizes());
}

/// Returns a stored object on the device of `data`. It must be there already, or on the CPU.
std::vector<at::Tensor> beside(const Named& data, at::TensorList stored, std::string_view name) {
    check_key_device(stored.front(), {data.argument.function, name}, data.tensor,
                     data.argument.name);
    return moved_to(stored, data.tensor.device(), false);
}

/// Returns the convolution of checked inputs. Its last operand is `per_edge`, the source of the
/// weights.
Convolution convolution_of(const SparseGraph& sparse, const TensorProduct& product,
                           const at::Tensor& node_features, const at::Tensor& edge_attributes,
                           const Named& per_edge) {
    const std::string_view self = per_edge.argument.function;
    const Named nodes{node_features, {self, "node_features"}};
    const Named edges{edge_attributes, {self, "edge_attributes"}};
    const auto widths = product_widths(product.tensors());
    check_shape(nodes, {sparse.num_src_nodes(), widths[Slot::source]},
                "sources, columns of node_blocks");
    check_shape(edges, {sparse.num_edges(), widths[Slot::edge]}, "edges, columns of edge_blocks");
    std::vector<at::Tensor> operands = of_one_type({nodes, edges, per_edge});
    const at::ScalarType type = operands.front().scalar_type();
    // Only the weights are large enough to be worth reading in 16 bits.
    operands[0] = as_type(operands[0], compute_type(type));
    operands[1] = as_type(operands[1], compute_type(type));

    const bool by_source = c10::GradMode::is_enabled() && node_features.requires_grad();
    const Graph graph =
        GraphAccess::get(sparse, view_set(Axis::dst) | (by_source ? view_set(Axis::src) : 0));
    check_key_device(graph.tensors().front(), {self, "the graph"}, node_features,
                     nodes.argument.name);
    std::vector<at::Tensor> stored = beside(nodes, product.tensors(), "the product");
    enum Position : std::int8_t { unread = -1, nodes_at, edges_at, weights_at };
    const ConvolutionTerm term{{nodes_at, edges_at, unread, weights_at},
                               Slots().set(Slot::destination)};
    return {graph.to(node_features.device()),
            std::move(stored),
            {},
            std::move(operands),
            {term},
            false,
            type};
}

template <class Row, std::size_t... column>
std::vector<Row> rows_of(at::IntArrayRef flat, std::string_view name,
                         std::index_sequence<column...> /*columns*/) {
    TORCH_CHECK_VALUE(flat.size() % sizeof...(column) == 0,
                      Argument{product_format.class_name, name}, " must have ", sizeof...(column),
                      " numbers each, got ", flat);
    std::vector<Row> rows;
    for (std::size_t first = 0; first < flat.size(); first += sizeof...(column)) {
        rows.push_back({flat[first + column]...});
    }
    return rows;
}

} // namespace

at::Tensor convolve(const SparseGraph& graph, const TensorProduct& product,
                    const at::Tensor& node_features, const at::Tensor& edge_attributes,
                    const at::Tensor& weights, bool per_type) {
    constexpr std::string_view self = "equivariant.convolve";
    Named given{weights, {self, "weights"}};
    const c10::SymInt width = product_widths(product.tensors())[Slot::weight];
    if (per_type) {
        const std::optional<c10::SymInt> types = graph.num_types();
        TORCH_CHECK_VALUE(types, Argument{self, "graph"},
                          " must have an edge_type for per_type, got one without");
        check_floats(weights, given.argument);
        // As for the relation of rspmm, there may be rows for types that the graph lacks.
        if (TORCH_GUARD_OR_FALSE(weights.sym_size(0).sym_gt(*types))) {
            given.tensor = weights.narrow_symint(0, 0, *types);
        }
        check_shape(given, {*types, width}, "types, channels of all paths");
    } else {
        check_shape(given, {graph.num_edges(), width}, "edges, channels of all paths");
    }
    Convolution convolution = convolution_of(graph, product, node_features, edge_attributes, given);
    convolution.per_type = per_type;
    return as_type(differentiate(convolution)[Slot::destination], convolution.weight_type);
}

at::Tensor convolve_radial(const SparseGraph& graph, const TensorProduct& product,
                           const at::Tensor& node_features, const at::Tensor& edge_attributes,
                           const at::Tensor& distances, const RadialTable& table) {
    constexpr std::string_view self = "equivariant.convolve_radial";
    const Named given{distances, {self, "distances"}};
    check_shape(given, {graph.num_edges()}, "edges");
    Convolution convolution = convolution_of(graph, product, node_features, edge_attributes, given);
    const at::ScalarType type =
        std::exchange(convolution.weight_type, compute_type(convolution.weight_type));
    const auto stored = StoredRadialTable::load(beside(given, table.tensors(), "the table"));
    const at::Tensor& rows = type == at::kDouble ? stored.float64_rows : stored.float32_rows;
    const c10::SymInt width = product_widths(product.tensors())[Slot::weight];
    TORCH_CHECK_VALUE(same_size(rows.sym_size(2), width), Argument{self, "table"},
                      " must give the ", width, " weights of the product, got ", rows.sym_size(2));

    auto [basis, first_rows] =
        spline_basis(stored, as_type(convolution.operands.back(), convolution.weight_type));
    if (stored.is_typed) {
        const std::optional<c10::SymInt> types = graph.num_types();
        TORCH_CHECK_VALUE(types, Argument{self, "graph"},
                          " must have an edge_type for a table with types, got one without");
        TORCH_CHECK_VALUE(types->sym_le(rows.sym_size(0)).expect_true(__FILE__, __LINE__),
                          Argument{self, "table"}, " must have a spline for each of the graph's ",
                          *types, " types, got ", rows.sym_size(0));
        first_rows = first_rows.add(
            as_type(convolution.graph.ids(Axis::type), at::kLong).mul(rows.sym_size(1)));
    }
    convolution.operands.back() = basis;
    convolution.spline = {rows.flatten(0, 1), first_rows};
    return as_type(differentiate(convolution)[Slot::destination], type);
}

at::Tensor contract(const Polynomial& polynomial, const at::Tensor& features,
                    const at::Tensor& weights, const at::Tensor& species) {
    constexpr std::string_view self = "equivariant.contract";
    const Named x{features, {self, "features"}};
    const Named w{weights, {self, "weights"}};
    const PolynomialSizes sizes = polynomial_sizes(polynomial.tensors());
    check_floats(features, x.argument);
    check_floats(weights, w.argument);
    const c10::SymInt channels = features.sym_size(features.dim() > 1 ? 1 : 0);
    check_shape(x, {features.sym_size(0), channels, sizes.in_components},
                "nodes, channels, in components");
    check_shape(w, {weights.sym_size(0), sizes.paths, channels}, "species, all paths, channels");
    const Argument argument{self, "species"};
    const at::Tensor ids = as_index(species, argument);
    check_row_count(ids, argument, features.sym_size(0), "features");
    check_key_device(ids, argument, features, "features");
    const std::vector<at::Tensor> operands = of_one_type({x, w});
    const at::ScalarType type = operands.front().scalar_type();

    Contraction contraction;
    contraction.polynomial = beside(x, polynomial.tensors(), "the polynomial");
    contraction.species = ids.to(features.device());
    contraction.values = {as_type(operands[0], compute_type(type)),
                          as_type(operands[1], compute_type(type))};
    contraction.differentiated.set(Contraction::cotangent);
    return as_type(differentiate(contraction)[Contraction::cotangent], type);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    using Tensors = std::vector<at::Tensor>;
    define_composite(
        library,
        "_tensor_product(int[] node_blocks, int[] edge_blocks, int[] out_blocks, int[] paths,"
        " Tensor[] coefficients, str layout) -> Tensor[]",
        [](at::IntArrayRef node_blocks, at::IntArrayRef edge_blocks, at::IntArrayRef out_blocks,
           at::IntArrayRef paths, at::TensorList coefficients, std::string_view layout) {
            const auto nodes =
                rows_of<FeatureBlock>(node_blocks, "node_blocks", std::make_index_sequence<2>());
            const auto outs =
                rows_of<FeatureBlock>(out_blocks, "out_blocks", std::make_index_sequence<2>());
            const auto triples = rows_of<Path>(paths, "paths", std::make_index_sequence<3>());
            return Tensors(
                TensorProduct(nodes, edge_blocks, outs, triples, coefficients, layout).tensors());
        });
    define_composite(
        library, "_polynomial(Tensor[] coefficients) -> Tensor[]",
        [](at::TensorList coefficients) { return Tensors(Polynomial(coefficients).tensors()); });
    define_composite(library, "_tensor_product_load(Tensor[] product) -> Tensor[]",
                     [](at::TensorList stored) {
                         return Tensors(TensorProduct::from_tensors(stored).tensors());
                     });
    define_composite(
        library, "_polynomial_load(Tensor[] polynomial) -> Tensor[]",
        [](at::TensorList stored) { return Tensors(Polynomial::from_tensors(stored).tensors()); });
    define_composite(
        library, "_radial_table_load(Tensor[] table) -> Tensor[]",
        [](at::TensorList stored) { return Tensors(RadialTable::from_tensors(stored).tensors()); });
    define_composite(
        library,
        "convolve(Tensor[] graph, Tensor[] product, Tensor node_features,"
        " Tensor edge_attributes, Tensor weights, bool per_type=False) -> Tensor",
        [](at::TensorList graph, at::TensorList product, const at::Tensor& node_features,
           const at::Tensor& edge_attributes, const at::Tensor& weights, bool per_type) {
            return convolve(SparseGraph::from_tensors(graph), TensorProduct::from_tensors(product),
                            node_features, edge_attributes, weights, per_type);
        });
    define_composite(
        library,
        "convolve_radial(Tensor[] graph, Tensor[] product, Tensor node_features,"
        " Tensor edge_attributes, Tensor distances, Tensor[] table) -> Tensor",
        [](at::TensorList graph, at::TensorList product, const at::Tensor& node_features,
           const at::Tensor& edge_attributes, const at::Tensor& distances, at::TensorList table) {
            return convolve_radial(SparseGraph::from_tensors(graph),
                                   TensorProduct::from_tensors(product), node_features,
                                   edge_attributes, distances, RadialTable::from_tensors(table));
        });
    define_composite(
        library,
        "contract(Tensor[] polynomial, Tensor features, Tensor weights, Tensor species) -> Tensor",
        [](at::TensorList polynomial, const at::Tensor& features, const at::Tensor& weights,
           const at::Tensor& species) {
            return contract(Polynomial::from_tensors(polynomial), features, weights, species);
        });
}

} // namespace keyreduce::equivariant
