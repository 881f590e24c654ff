// Under `torch.jit.trace`, a size such as `x.shape[0]` is a tensor. torch's own functions keep its
// history when they take it as an integer, but `torch.ops` would record a constant.

#include <cstdint>
#include <string>
#include <string_view>

#include <ATen/TracerMode.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/library.h>

namespace keyreduce::detail {
namespace {

/// Returns the value of `size`. The next operator that is traced records `size` as its argument
/// `name`.
std::int64_t trace_size(const at::Tensor& size, std::string_view name) {
    torch::jit::tracer::ArgumentStash::stashValue(std::string(name), 0, size, c10::IntType::get());
    const at::tracer::impl::NoTracerDispatchMode untraced;
    return size.item<std::int64_t>();
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    library.def("_trace_size(Tensor size, str name) -> int", trace_size);
    // The call itself must not appear in the trace.
    library.impl("_trace_size", torch::dispatch(c10::DispatchKey::Tracer, trace_size));
}

} // namespace keyreduce::detail
