#include "torch_ops/segment/primitives.hpp"

#include <utility>
#include <vector>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/segment/kernels.hpp"

namespace keyreduce::detail {
namespace {

Grouping as_grouping(kernels::GroupingTuple parts) {
    auto& [keys, offsets, order, inverse] = parts;
    return {std::move(keys), {std::move(offsets), std::move(order), std::move(inverse)}};
}

/// Returns whether the kernel of a primitive may be called without the dispatcher, which would only
/// pass the call on.
bool needs_no_dispatch(const at::Tensor& rows, const MappingTensors& mapping) {
    return is_eager(mapping.offsets, {rows, mapping.offsets, mapping.order, mapping.inverse}) &&
           !rows.is_conj();
}

} // namespace

Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) {
    return as_grouping(call_primitive<kernels::group>("reduce::_group", keys, columns, compact));
}

Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse, bool compact,
                        std::string_view label) {
    return as_grouping(call_primitive<kernels::group_gradient>(
        "reduce::_group_gradient", gradient_keys, inverse, compact, label));
}

MappingTensors group_index(const at::Tensor& index, c10::SymInt groups, bool compact,
                           std::string_view label) {
    auto [offsets, order, inverse] = call_primitive<kernels::group_index>(
        "reduce::_group_index", index, std::move(groups), compact, label);
    return {std::move(offsets), std::move(order), std::move(inverse)};
}

at::Tensor checked_size(const at::Tensor& ids, c10::SymInt size, std::string_view label) {
    return call_primitive<kernels::checked_size>("reduce::_checked_size", ids, std::move(size),
                                                 label);
}

at::Tensor checked_offsets(const at::Tensor& offsets, c10::SymInt rows, std::string_view label) {
    return call_primitive<kernels::checked_offsets>("reduce::_checked_offsets", offsets,
                                                    std::move(rows), label);
}

at::Tensor segment_reduce(const at::Tensor& values, const MappingTensors& mapping,
                          std::string_view op, const at::Scalar& empty) {
    if (needs_no_dispatch(values, mapping)) {
        return kernels::segment_reduce(values, mapping.offsets, mapping.order, mapping.inverse, op,
                                       empty);
    }
    return call_primitive<kernels::segment_reduce>("reduce::_segment_reduce", values,
                                                   mapping.offsets, mapping.order, mapping.inverse,
                                                   op, empty);
}

at::Tensor widening_reduce(const at::Tensor& values, const MappingTensors& mapping,
                           std::string_view op, const at::Scalar& empty, at::ScalarType type) {
    return call_primitive<kernels::widening_reduce>("reduce::_widening_reduce", values,
                                                    mapping.offsets, mapping.order, mapping.inverse,
                                                    op, empty, type);
}

at::Tensor row_weights(const at::Tensor& values, const MappingTensors& mapping,
                       std::string_view op) {
    return call_primitive<kernels::row_weights>("reduce::_row_weights", values, mapping.offsets,
                                                mapping.order, mapping.inverse, op);
}

at::Tensor broadcast(const at::Tensor& reduced, const MappingTensors& mapping) {
    if (needs_no_dispatch(reduced, mapping)) {
        return kernels::broadcast(reduced, mapping.offsets, mapping.order, mapping.inverse);
    }
    return call_primitive<kernels::broadcast>("reduce::_broadcast", reduced, mapping.offsets,
                                              mapping.order, mapping.inverse);
}

std::vector<at::Tensor> statistics(const at::Tensor& values, const MappingTensors& mapping,
                                   std::string_view ops, const at::Scalar& empty) {
    return call_primitive<kernels::statistics>("reduce::_statistics", values, mapping.offsets,
                                               mapping.order, mapping.inverse, ops, empty);
}

at::Tensor reduction_gradient(const at::Tensor& values, at::TensorList grads,
                              const MappingTensors& mapping, std::string_view ops) {
    return call_primitive<kernels::reduction_gradient>("reduce::_reduction_gradient", values, grads,
                                                       mapping.offsets, mapping.order,
                                                       mapping.inverse, ops);
}

at::Tensor segment_softmax(const at::Tensor& values, const MappingTensors& mapping, bool log) {
    return call_primitive<kernels::segment_softmax>(
        "reduce::_segment_softmax", values, mapping.offsets, mapping.order, mapping.inverse, log);
}

at::Tensor softmax_gradient(const at::Tensor& result, const at::Tensor& grad,
                            const MappingTensors& mapping, bool log) {
    return call_primitive<kernels::softmax_gradient>("reduce::_softmax_gradient", result, grad,
                                                     mapping.offsets, mapping.order,
                                                     mapping.inverse, log);
}

at::Tensor product_derivative(const at::Tensor& factors, const MappingTensors& mapping) {
    return call_primitive<kernels::product_derivative>(
        "reduce::_product_derivative", factors, mapping.offsets, mapping.order, mapping.inverse);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    // Grouping by keys reads the number of groups from the device, which a CUDA graph cannot do.
    const std::vector waits{at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe};
    define_primitive(
        library,
        "_group(Tensor keys, int[] columns, bool compact) -> (Tensor, Tensor, Tensor, Tensor)",
        kernels::group, waits);
    define_primitive(
        library,
        "_group_gradient(Tensor gradient_keys, Tensor inverse, bool compact, str label)"
        " -> (Tensor, Tensor, Tensor, Tensor)",
        kernels::group_gradient, waits);
    define_primitive(library,
                     "_group_index(Tensor index, SymInt groups, bool compact, str label)"
                     " -> (Tensor, Tensor, Tensor)",
                     kernels::group_index);
    define_primitive(library, "_checked_size(Tensor ids, SymInt size, str label) -> Tensor",
                     kernels::checked_size);
    define_primitive(library, "_checked_offsets(Tensor offsets, SymInt rows, str label) -> Tensor",
                     kernels::checked_offsets);
    define_primitive(
        library,
        "_segment_reduce(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str op,"
        " Scalar empty) -> Tensor",
        kernels::segment_reduce);
    define_primitive(
        library,
        "_widening_reduce(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str op,"
        " Scalar empty, ScalarType type) -> Tensor",
        kernels::widening_reduce);
    define_primitive(
        library,
        "_row_weights(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str op)"
        " -> Tensor",
        kernels::row_weights);
    define_primitive(
        library,
        "_broadcast(Tensor reduced, Tensor offsets, Tensor order, Tensor inverse) -> Tensor",
        kernels::broadcast);
    define_primitive(
        library,
        "_statistics(Tensor values, Tensor offsets, Tensor order, Tensor inverse, str ops,"
        " Scalar empty) -> Tensor[]",
        kernels::statistics);
    define_primitive(
        library,
        "_reduction_gradient(Tensor values, Tensor[] grads, Tensor offsets, Tensor order,"
        " Tensor inverse, str ops) -> Tensor",
        kernels::reduction_gradient);
    define_primitive(
        library,
        "_segment_softmax(Tensor values, Tensor offsets, Tensor order, Tensor inverse, bool log)"
        " -> Tensor",
        kernels::segment_softmax);
    define_primitive(library,
                     "_softmax_gradient(Tensor result, Tensor grad, Tensor offsets, Tensor order,"
                     " Tensor inverse, bool log) -> Tensor",
                     kernels::softmax_gradient);
    define_primitive(
        library,
        "_product_derivative(Tensor factors, Tensor offsets, Tensor order, Tensor inverse)"
        " -> Tensor",
        kernels::product_derivative);
}

} // namespace keyreduce::detail
