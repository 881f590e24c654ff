// How `torch.jit.trace` records `by_index`, which is the one public operator that takes a size.
//
// In a trace, `x.shape[0]` is a tensor. `torch.ops` turns it into a number before any kernel sees
// it, so the trace would return that many rows for every later input. The Python function therefore
// passes its size through `_trace_size` (common/tracing.cpp), and a call without that is refused.

#include <optional>
#include <string_view>

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/library.h>

#include "keyreduce/reductions.hpp"

namespace keyreduce::detail {
namespace {

at::Tensor traced_by_index(const at::Tensor& values, const at::Tensor& index,
                           c10::SymInt num_groups, std::string_view op, const at::Scalar& empty,
                           std::optional<at::ScalarType> dtype) {
    namespace tracer = torch::jit::tracer;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the original is reset below
    const auto state = tracer::getTracingState();
    if (!state) {
        return by_index(values, index, num_groups, op, empty, dtype);
    }
    torch::jit::Node* const node =
        state->createNode(c10::Symbol::fromQualString("reduce::by_index"), /*num_outputs=*/0);
    tracer::recordSourceLocation(node);
    tracer::addInputs(node, "values", values);
    tracer::addInputs(node, "index", index);
    tracer::addInputs(node, "num_groups", num_groups.expect_int());
    TORCH_CHECK_VALUE(node->inputs().back()->node()->kind() != c10::prim::Constant,
                      "keyreduce.by_index: torch.jit.trace would freeze num_groups at ", num_groups,
                      " in a direct call of torch.ops.reduce.by_index. Call keyreduce.by_index, "
                      "whose num_groups follows the inputs");
    tracer::addInputs(node, "op", op);
    tracer::addInputs(node, "empty", empty);
    tracer::addInputs(node, "dtype", dtype);
    state->insertNode(node);
    at::Tensor out;
    {
        tracer::setTracingState(nullptr);
        const auto resume = c10::make_scope_exit([&] { tracer::setTracingState(state); });
        out = by_index(values, index, num_groups, op, empty, dtype);
    }
    tracer::addOutput(node, out);
    return out;
}

} // namespace

TORCH_LIBRARY_IMPL(reduce, Tracer, library) {
    library.impl("by_index", traced_by_index);
    library.impl("by_index.dtype", traced_by_index);
}

} // namespace keyreduce::detail
