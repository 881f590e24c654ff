// The primitives that run the engine over a mapping.

#include <algorithm>
#include <cstring>

#include <ATen/Dispatch.h>

#include "torch_ops/backend.hpp"
#include "torch_ops/checks.hpp"
#include "torch_ops/engine_views.hpp"
#include "torch_ops/kernels.hpp"

namespace keyreduce::detail::kernels {
namespace {

/// One element of `type`, at the start of the result's bytes.
std::uint64_t element_of(const at::Scalar& number, at::ScalarType type) {
    std::uint64_t bytes = 0;
    AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, type, "keyreduce", [&] {
        const auto element = number.to<scalar_t>();
        std::memcpy(&bytes, &element, sizeof(element));
    });
    return bytes;
}

} // namespace

at::Tensor segment_reduce(const at::Tensor& values, const at::Tensor& offsets,
                          const at::Tensor& order, const at::Tensor& inverse, std::string_view op,
                          const at::Scalar& empty) {
    const Argument argument{"_segment_reduce", "values"};
    check_values(values, argument);
    check_op(op, argument.function);
    const OnDevice backend(values.device());
    const CheckedMapping mapping({offsets, order, inverse}, values, *backend);
    check_row_count(values, argument, mapping.view().rows, "the mapping");

    const at::ScalarType type = values.is_floating_point() ? values.scalar_type() : at::kLong;
    at::Tensor out =
        backend->allocate(with_rows(values, mapping.view().groups), values.options().dtype(type));
    const Matrix matrix(values);
    const std::uint64_t empty_element = element_of(empty, type);
    backend->run(ReduceJob{.mapping = mapping.view(),
                           .width = matrix.width(),
                           .type = engine_type(values.scalar_type()),
                           .values = matrix.input(),
                           .out = out.mutable_data_ptr(),
                           .empty = &empty_element},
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
    // A complex128 moves as two words.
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
