// An edited plan, graph or HAG must give either a result or one of the errors for bad input. It
// must never crash.

#include <functional>

#include <keyreduce/keyreduce.hpp>

#include "tests/fuzz/tensors.hpp"

namespace keyreduce::fuzz {
namespace {

using Tensors = std::vector<at::Tensor>;
using Uses = std::vector<std::function<at::Tensor()>>;

constexpr std::int64_t nodes = 4;
constexpr std::int64_t edges = 12;

at::Tensor ids_of(const Integers& ids) { return at::tensor(ids); }

Tensors stored_plan(std::int64_t form) {
    const at::Tensor keys = ids_of(form == 0 ? Integers{1, 1, 2, 5} : Integers{5, 1, 2, 1});
    const at::Tensor rows = at::arange(edges).remainder(nodes);
    return (form == 0 ? Plan(keys, {0}) : Plan(keys, {0}, {rows})).tensors();
}

SparseGraph stored_graph(std::int64_t form) {
    const at::Tensor src = ids_of({0, 1, 2, 0, 1, 2, 0, 1, 2, 3, 3, 0});
    const at::Tensor dst = ids_of({2, 2, 2, 0, 0, 0, 1, 1, 1, 1, 3, 3});
    const at::Tensor types = src.remainder(2);
    const SparseGraph graph = form % 2 == 0 ? SparseGraph({nodes, nodes}, src, dst, {}, {}, types)
                                            : SparseGraph({nodes, nodes}, src.to(at::kInt), {}, {},
                                                          ids_of({0, 3, 6, 10, 12}), types);
    return form < 2 ? graph : (form < 4 ? graph : graph.with_schedule(16, 2)).prepare();
}

at::Tensor edited(const at::Tensor& tensor, const Tensors& all, Bytes& bytes) {
    switch (tensor.numel() == 0 && bytes.flag() ? 3 : bytes.below(6)) {
    case 0:
        return all[bytes.below(std::ssize(all))];
    case 1:
        return tensor.to(
            std::array{at::kInt, at::kLong, at::kShort, at::kFloat, at::kBool}.at(bytes.below(5)));
    case 2: {
        Integers ids = bytes.flag() ? bytes.offsets(bytes.below(10), edges)
                                    : bytes.ids(bytes.below(edges + 2), nodes);
        return tensor_of(ids, bytes);
    }
    case 3: {
        // Sizes are stored as the shapes of tensors without elements.
        Integers shape = bytes.flag() ? tensor.sizes().vec() : Integers(bytes.below(5));
        if (!shape.empty()) {
            // Sizes between the small and the impossible would only fill the memory.
            std::int64_t& size = shape[bytes.below(std::ssize(shape))];
            size =
                Integers{size % 100 / 2, (size % 100) + 1, bytes.below(40), 1LL << 47U, INT64_MAX}
                    .at(bytes.below(5));
        }
        // torch itself refuses a shape whose sizes overflow when they are multiplied.
        const bool fits = std::ranges::count_if(shape, [](auto size) { return size > 200; }) == 0 ||
                          std::ranges::count(shape, 0) + 1 == std::ssize(shape);
        const bool empty = shape.empty() || std::ranges::count(shape, 0) > 0;
        return empty && fits ? tensor.new_zeros({1}).as_strided(shape, Integers(shape.size()))
                             : tensor;
    }
    default:
        if (tensor.numel() == 0) {
            return tensor;
        }
        const at::Tensor copy = tensor.to(at::kLong).flatten().clone();
        copy[bytes.below(copy.numel())].fill_(bytes.id(edges + 1));
        return copy.view(tensor.sizes()).to(tensor.scalar_type());
    }
}

Tensors damaged(Tensors tensors, Bytes& bytes) {
    for (std::int64_t edits = 1 + bytes.below(4); edits > 0; --edits) {
        const std::int64_t position = bytes.below(std::ssize(tensors));
        tensors[position] = edited(tensors[position], tensors, bytes);
    }
    if (bytes.below(64) == 63) {
        tensors.resize(bytes.below(std::ssize(tensors)));
    }
    return tensors;
}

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
