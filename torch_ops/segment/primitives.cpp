#include "torch_ops/segment/primitives.hpp"

#include <utility>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/hag/format.hpp"
#include "torch_ops/segment/kernels.hpp"

namespace keyreduce::detail {
namespace {

/// Calls the operator `name`, whose kernel for plain tensors is `kernel`.
template <auto& kernel, class... Args> auto call(const char* name, Args&&... args) {
    static const auto handle = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow(name, "")
                                   .typed<std::remove_reference_t<decltype(kernel)>>();
    return handle.call(std::forward<Args>(args)...);
}

Grouping as_grouping(kernels::GroupingTuple parts) {
    auto& [keys, offsets, order, inverse] = parts;
    return {std::move(keys), {std::move(offsets), std::move(order), std::move(inverse)}};
}

} // namespace

Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) {
    return as_grouping(call<kernels::group>("reduce::_group", keys, columns, compact));
}

Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse, bool compact,
                        std::string_view label) {
    return as_grouping(call<kernels::group_gradient>("reduce::_group_gradient", gradient_keys,
                                                     inverse, compact, label));
}

MappingTensors group_index(const at::Tensor& index, c10::SymInt groups, bool compact,
                           std::string_view label) {
    auto [offsets, order, inverse] = call<kernels::group_index>("reduce::_group_index", index,
                                                                std::move(groups), compact, label);
    return {std::move(offsets), std::move(order), std::move(inverse)};
}

at::Tensor checked_size(const at::Tensor& ids, c10::SymInt size, std::string_view label) {
    return call<kernels::checked_size>("reduce::_checked_size", ids, std::move(size), label);
}

at::Tensor checked_offsets(const at::Tensor& offsets, c10::SymInt rows, std::string_view label) {
    return call<kernels::checked_offsets>("reduce::_checked_offsets", offsets, std::move(rows),
                                          label);
}

at::Tensor segment_reduce(const at::Tensor& values, const MappingTensors& mapping,
                          std::string_view op, const at::Scalar& empty) {
    return call<kernels::segment_reduce>("reduce::_segment_reduce", values, mapping.offsets,
                                         mapping.order, mapping.inverse, op, empty);
}

at::Tensor widening_reduce(const at::Tensor& values, const MappingTensors& mapping,
                           std::string_view op, const at::Scalar& empty, at::ScalarType type) {
    return call<kernels::widening_reduce>("reduce::_widening_reduce", values, mapping.offsets,
                                          mapping.order, mapping.inverse, op, empty, type);
}

at::Tensor row_weights(const at::Tensor& values, const MappingTensors& mapping,
                       std::string_view op) {
    return call<kernels::row_weights>("reduce::_row_weights", values, mapping.offsets,
                                      mapping.order, mapping.inverse, op);
}

at::Tensor edge_product(const EdgeProduct& product) {
    // On a small graph, two trips through the dispatcher take half as long as the sweep.
    if (is_plain(product.graph, operands_of(product))) {
        return sweep_edges(product).out;
    }
    const FlatProduct flat(product);
    return call<kernels::edge_product>(
        "reduce::_edge_product", product.graph.tensors(), flat.operands, flat.roles, flat.axes,
        flat.formula, flat.gather, static_cast<std::int64_t>(product.target), flat.entrant_formula,
        product.type, product.empty, product.shares_ties);
}

at::Tensor hag_reduce(at::TensorList hag, const at::Tensor& values, std::string_view op,
                      bool transposed, at::ScalarType type) {
    return call<kernels::hag_reduce>("reduce::_hag_reduce", hag, values, op, transposed, type);
}

at::Tensor broadcast(const at::Tensor& reduced, const MappingTensors& mapping) {
    return call<kernels::broadcast>("reduce::_broadcast", reduced, mapping.offsets, mapping.order,
                                    mapping.inverse);
}

// Exported programs name these operators, so their schemas are as lasting as the public ones.
TORCH_LIBRARY_FRAGMENT(reduce, library) {
    const auto define = [&](const char* schema, auto* kernel, std::vector<at::Tag> tags = {}) {
        tags.push_back(at::Tag::pt2_compliant_tag);
        library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kernel),
                    tags);
    };
    // Grouping by keys reads the number of groups from the device, which a CUDA graph cannot do.
    const std::vector waits{at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe};
    define("_group(Tensor keys, int[] columns, bool compact) -> (Tensor, Tensor, Tensor, Tensor)",
           kernels::group, waits);
    define("_group_gradient(Tensor gradient_keys, Tensor inverse, bool compact, str label)"
           " -> (Tensor, Tensor, Tensor, Tensor)",
           kernels::group_gradient, waits);
    define("_group_index(Tensor index, SymInt groups, bool compact, str label)"
           " -> (Tensor, Tensor, Tensor)",
           kernels::group_index);
    define("_checked_size(Tensor ids, SymInt size, str label) -> Tensor", kernels::checked_size);
    define("_checked_offsets(Tensor offsets, SymInt rows, str label) -> Tensor",
           kernels::checked_offsets);
    define("_segment_reduce(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str op,"
           " Scalar empty) -> Tensor",
           kernels::segment_reduce);
    define("_widening_reduce(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str op,"
           " Scalar empty, ScalarType type) -> Tensor",
           kernels::widening_reduce);
    define("_row_weights(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str op)"
           " -> Tensor",
           kernels::row_weights);
    define("_edge_product(Tensor[] graph, Tensor[] operands, int[] roles, int[] axes, str formula,"
           " str gather, int target, str entrant_formula, ScalarType type, float empty,"
           " bool shares_ties) -> Tensor",
           kernels::edge_product);
    define("_hag_reduce(Tensor[] hag, Tensor values, str op, bool transposed, ScalarType type) -> "
           "Tensor",
           kernels::hag_reduce);
    define("_broadcast(Tensor reduced, Tensor offsets, Tensor order, Tensor inverse) -> Tensor",
           kernels::broadcast);
}

} // namespace keyreduce::detail
