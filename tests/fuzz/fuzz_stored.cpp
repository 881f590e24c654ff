// An edited plan, graph or HAG must give either a result or one of the errors for bad input. It
// must never crash.

#include <functional>

#include "tests/fuzz/stored.hpp"

namespace keyreduce::fuzz {
namespace {

using Uses = std::vector<std::function<at::Tensor()>>;

constexpr std::int64_t forms = 6;

/// Returns the stored tensors of each form of a plan, of a graph and of a HAG.
std::vector<Tensors> all_stored() {
    std::vector<Tensors> all(3 * forms);
    for (std::int64_t form = 0; form < forms; ++form) {
        all[form] = stored_plan(form);
        all[forms + form] = stored_graph(form).tensors();
        all[(2 * forms) + form] = hag::build(stored_graph(form), {}, form > 0).tensors();
    }
    return all;
}

/// Runs one of `uses`, and its backward pass.
void try_one(const Uses& uses, Bytes& bytes) {
    const at::Tensor out = uses[bytes.below(std::ssize(uses))]();
    if (out.requires_grad()) {
        out.sum().backward();
    }
}

void use(Bytes& bytes) {
    const std::int64_t kind = bytes.below(3);
    static const std::vector<Tensors> whole = all_stored();
    const Tensors stored = damaged(whole[(kind * forms) + bytes.below(forms)], bytes);
    const std::int64_t width = some_width(bytes);
    const std::string_view op = graph_op(bytes);
    const at::Tensor x = numbers(nodes, width).requires_grad_();
    const at::Tensor per_edge = numbers(edges, width).requires_grad_();
    if (kind == 0) {
        const Plan plan = Plan::from_tensors(stored);
        try_one({[&] { return plan.broadcast(plan.reduce(x, op).values); },
                 [&] { return plan.reduce(x, "std").values; },
                 [&] { return plan.reduce(x, op, {per_edge}).gradients[0]; },
                 [&] { return plan.reduce(x, "var", {per_edge}).gradients[0]; },
                 [&] { return plan.inverse(); }, [&] { return plan.counts(); }},
                bytes);
    } else if (kind == 1) {
        const auto graph = SparseGraph::from_tensors(stored);
        const at::Tensor weights = numbers(edges, 1).requires_grad_();
        try_one({[&] { return rspmm(graph, x, x, weights, "mul", op); },
                 [&] { return gspmm(graph, "mul", op, x, weights); },
                 [&] { return gspmm(graph.with_schedule(3, 3), "add", op, x, per_edge); },
                 [&] { return gsddmm(graph, "dot", x, x); },
                 [&] { return gsddmm(graph, "sub", x, x); },
                 [&] { return edge_softmax(graph, per_edge); },
                 [&] { return graph.select_edges(weights.gt(2).squeeze(1)).csr().ids; },
                 [&] { return graph.prepare().csc().ids; }, [&] { return graph.coo().dst_ids; },
                 [&] { return hag::aggregate(hag::build(graph, {}, true), x, op); }},
                bytes);
    } else {
        const auto hag = hag::Hag::from_tensors(stored);
        try_one({[&] { return hag::aggregate(hag, x, op); }}, bytes);
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    Bytes bytes(data, size);
    unless_refused([&] {
        use(bytes);
        return true;
    });
    return 0;
}

} // namespace keyreduce::fuzz
