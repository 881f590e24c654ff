// The kernels of the primitives that run the engine over a mapping.

#include <algorithm>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/kernels.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail::kernels {
namespace {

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
    backend->run(
        ReduceJob{.mapping = mapping.view(),
                  .width = matrix.width(),
                  .type = engine_type(values.scalar_type()),
                  .op = parsed,
                  .values = matrix.input(),
                  .out = out.mutable_data_ptr(),
                  .empty = {empty.toDouble(), values.is_floating_point() ? 0 : empty.toLong()},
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
