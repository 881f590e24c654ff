// The kernels of the primitives that run the engine over a mapping.

#include <algorithm>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/kernels.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail::kernels {
namespace {

/// Allocates `copies` float64 matrices with one row per group.
at::Tensor scratch_for(const Backend& backend, std::int64_t copies, const Mapping& mapping,
                       std::int64_t width, const at::Tensor& like) {
    return backend.allocate({copies, mapping.groups, width}, like.options().dtype(at::kDouble));
}

/// Runs a reduction of checked values into a result of `type`.
at::Tensor run_reduction(const Named& input, const MappingTensors& tensors, Op parsed,
                         const at::Scalar& empty, at::ScalarType type) {
    const auto& [values, argument] = input;
    check_empty(empty, argument.function, type);
    const OnDevice backend(values.device());
    const CheckedMapping mapping(tensors, values, *backend);
    check_row_count(values, argument, mapping.view().rows, "the mapping");

    at::Tensor out =
        backend->allocate(with_rows(values, mapping.view().groups), values.options().dtype(type));
    const Matrix matrix(values);
    const bool is_variance = parsed == Op::var || parsed == Op::std;
    const at::Tensor scratch =
        is_variance ? scratch_for(*backend, 1, mapping.view(), matrix.width(), values)
                    : at::Tensor();
    backend->run(
        ReduceJob{.mapping = mapping.view(),
                  .width = matrix.width(),
                  .type = engine_type(values.scalar_type()),
                  .op = parsed,
                  .values = matrix.input(),
                  .out = out.mutable_data_ptr(),
                  .empty = {empty.toDouble(), values.is_floating_point() ? 0 : empty.toLong()},
                  .scratch = is_variance ? scratch.mutable_data_ptr<double>() : nullptr,
                  .in_float64 = values.scalar_type() == at::kFloat && type == at::kDouble},
        out.device());
    return out;
}

} // namespace

at::Tensor segment_reduce(const at::Tensor& values, const at::Tensor& offsets,
                          const at::Tensor& order, const at::Tensor& inverse, std::string_view op,
                          const at::Scalar& empty) {
    const Argument argument{"_segment_reduce", "values"};
    check_values(values, argument);
    if (reduction_of(op, argument.function, values).is_fold) {
        return fold_reduce({values, argument}, {offsets, order, inverse}, op, empty);
    }
    const Op parsed = engine_op(op, argument.function, values);
    // Bools are counted as int32, which spares every back end a kernel.
    const at::Tensor numbers = values.scalar_type() == at::kBool ? values.to(at::kInt) : values;
    return run_reduction({numbers, argument}, {offsets, order, inverse}, parsed, empty,
                         result_type(values, op));
}

at::Tensor widening_reduce(const at::Tensor& values, const at::Tensor& offsets,
                           const at::Tensor& order, const at::Tensor& inverse, std::string_view op,
                           const at::Scalar& empty, at::ScalarType type) {
    const Argument argument{"_widening_reduce", "values"};
    check_values(values, argument);
    TORCH_CHECK_TYPE(is_widened_on_load(values, op, type), argument,
                     " must be float32, for a sum or mean in float64, got ",
                     type_name(values.scalar_type()), " for '", op, "' in ", type_name(type));
    return run_reduction({values, argument}, {offsets, order, inverse},
                         engine_op(op, argument.function, values), empty, type);
}

at::Tensor row_weights(const at::Tensor& values, const at::Tensor& offsets, const at::Tensor& order,
                       const at::Tensor& inverse, std::string_view op) {
    const Argument argument{"_row_weights", "values"};
    check_floats(values, argument);
    if (reduction_of(op, argument.function, values).is_fold && !gives_positions(op)) {
        return fold_weights({values, argument}, {offsets, order, inverse}, op);
    }
    const Op parsed = engine_op(op, argument.function, values);
    TORCH_CHECK_VALUE(parsed != Op::sum && parsed != Op::mean, Argument{argument.function, "op"},
                      " must be one whose weights depend on the values, got '", op, "'");
    const OnDevice backend(values.device());
    const CheckedMapping mapping({offsets, order, inverse}, values, *backend);
    check_row_count(values, argument, mapping.view().rows, "the mapping");

    at::Tensor out = backend->allocate(values.sizes(),
                                       values.options().dtype(compute_type(values.scalar_type())));
    const Matrix matrix(values);
    const at::Tensor scratch = scratch_for(*backend, 2, mapping.view(), matrix.width(), values);
    backend->run(WeightsJob{.mapping = mapping.view(),
                            .width = matrix.width(),
                            .type = engine_type(values.scalar_type()),
                            .op = parsed,
                            .values = matrix.input(),
                            .out = out.mutable_data_ptr(),
                            .scratch = scratch.mutable_data_ptr<double>()},
                 out.device());
    return out;
}

at::Tensor broadcast(const at::Tensor& reduced, const at::Tensor& offsets, const at::Tensor& order,
                     const at::Tensor& inverse) {
    const Argument argument{"_broadcast", "reduced"};
    check_rows(reduced, argument);
    const OnDevice backend(reduced.device());
    const CheckedMapping mapping({offsets, order, inverse}, reduced, *backend);
    check_row_count(reduced, argument, mapping.view().groups, "the groups");

    at::Tensor out = backend->allocate(with_rows(reduced, mapping.view().rows), reduced.options());
    const Matrix matrix(reduced);
    // The engine moves at most 8 bytes as one element, so a complex128 counts as two.
    const std::int64_t bytes = std::min<std::int64_t>(reduced.element_size(), 8);
    const std::int64_t words = reduced.element_size() / bytes;
    backend->run(BroadcastJob{.mapping = mapping.view(),
                              .width = matrix.width() * words,
                              .element_bytes = static_cast<int>(bytes),
                              .reduced = {matrix.input().data, matrix.input().stride * words},
                              .out = out.mutable_data_ptr()},
                 out.device());
    return out;
}

} // namespace keyreduce::detail::kernels
