// An AOTInductor package reads the memory of its inputs as if they had the example's type, layout
// and fixed sizes. An operator, however, is given the caller's tensor as it really is. A program
// from `export_with_gradients` therefore passes each input through this operator first, which makes
// it safe with every loader.

#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace keyreduce::detail {
namespace {

/// Returns a contiguous copy of `input`, which must have the given type, shape and kind of device.
/// If `condition` is given, it must be true, and `requirement` says in words what it tests.
at::Tensor program_input(const at::Tensor& input, at::ScalarType type, at::IntArrayRef shape,
                         std::string_view label, const std::optional<at::Tensor>& condition,
                         std::string_view requirement, at::Device device) {
    TORCH_CHECK_TYPE(input.scalar_type() == type, label, " must have the type ", type,
                     ", as the example had, got ", input.scalar_type());
    TORCH_CHECK_VALUE(input.device().type() == device.type(), label, " must be on the device ",
                      device.type(), ", as the example was, got ", input.device());
    TORCH_CHECK_VALUE(input.sizes() == shape, label, " must have the shape ", shape, ", got ",
                      input.sizes());
    TORCH_CHECK_VALUE(!condition || condition->is_nonzero(), label, " has the shape ", shape,
                      ", but ", requirement);
    return input.clone(at::MemoryFormat::Contiguous);
}

at::Tensor fake_program_input(const at::Tensor& input, at::ScalarType, c10::SymIntArrayRef,
                              std::string_view, const std::optional<at::Tensor>&, std::string_view,
                              at::Device) {
    return input.new_empty_symint(input.sym_sizes());
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    library.def("_program_input(Tensor input, ScalarType type, SymInt[] shape, str label,"
                " Tensor? condition, str requirement, *, Device device) -> Tensor",
                torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, program_input),
                {at::Tag::pt2_compliant_tag});
    library.impl("_program_input", torch::dispatch(c10::DispatchKey::Meta, fake_program_input));
    // A program returns its gradients itself, so none flows through its inputs.
    library.impl("_program_input", torch::dispatch(c10::DispatchKey::Autograd,
                                                   torch::CppFunction::makeFallthrough()));
}

} // namespace keyreduce::detail
