// A graph in COO, CSR or CSC form must be refused exactly if it is invalid. A valid graph must give
// the sums over its edges.

#include <keyreduce/keyreduce.hpp>

#include "tests/fuzz/tensors.hpp"

namespace keyreduce::fuzz {
namespace {

/// The sources or the destinations, as the fuzzer gives them.
struct End {
    std::int64_t nodes;
    bool compressed;
    Integers given;
    SparseGraph::OptionalIds ids;
    SparseGraph::OptionalIds offsets;

    End(Bytes& bytes, std::int64_t edges, bool as_offsets)
        : nodes(bytes.below(7)), compressed(as_offsets),
          given(compressed ? bytes.offsets(nodes, edges) : bytes.ids(edges, nodes)) {
        (compressed ? offsets : ids) = tensor_of(given, bytes);
    }

    bool valid(std::int64_t edges) const {
        return compressed ? divides(given, edges) : all_below(given, nodes);
    }

    Integers per_edge() const { return compressed ? expanded(given) : given; }
};

void check_sums(const SparseGraph& graph, const End& src, const End& dst, const at::Tensor& kept,
                Bytes& bytes) {
    const at::Tensor x = numbers(src.nodes, some_width(bytes)).requires_grad_();
    const at::Tensor weights = numbers(kept.numel(), 1).requires_grad_();
    const at::Tensor sources = at::tensor(src.per_edge()).index_select(0, kept);
    const at::Tensor destinations = at::tensor(dst.per_edge()).index_select(0, kept);
    const auto sums_of = [&](const at::Tensor& messages) {
        return at::zeros({dst.nodes, x.size(1)}).index_add(0, destinations, messages);
    };
    const at::Tensor gathered = x.detach().index_select(0, sources);
    const at::Tensor out = gspmm(graph, "mul", "sum", x, weights);
    require(out.equal(sums_of(gathered.mul(weights))), "gspmm sums");
    out.sum().backward();
    require(weights.grad().equal(gathered.sum(1, true)), "each edge gets its gradient");

    for (const bool by_source : {false, true}) {
        const Compressed form = by_source ? graph.csr() : graph.csc();
        require(form.ids.to(at::kLong).equal(
                    (by_source ? destinations : sources).index_select(0, form.edge_ids)),
                "each format has the edges");
    }
    const hag::Hag hag = hag::build(graph, bytes.below(9), true);
    require(hag::aggregate(hag, x).equal(sums_of(gathered)), "a HAG sums");
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    Bytes bytes(data, size);
    const std::int64_t edges = bytes.below(24);
    const std::int64_t format = bytes.below(3);
    const End src(bytes, edges, format == 1);
    const End dst(bytes, edges, format == 2);
    const End type(bytes, edges, false);
    const bool typed = bytes.flag();
    auto graph = unless_refused([&] {
        return SparseGraph({src.nodes, dst.nodes}, src.ids, dst.ids, src.offsets, dst.offsets,
                           typed ? type.ids : std::nullopt,
                           typed ? std::optional<c10::SymInt>(type.nodes) : std::nullopt);
    });
    require(graph.has_value() ==
                (src.valid(edges) && dst.valid(edges) && (!typed || type.valid(edges))),
            "just a bad graph is refused");
    if (!graph) {
        return 0;
    }
    if (bytes.flag()) {
        graph = graph->with_schedule(1 + bytes.below(40), 1 + bytes.below(32)).prepare();
    }
    at::Tensor kept = at::arange(edges);
    if (bytes.flag()) {
        const at::Tensor mask = at::tensor(bytes.ids(edges, 2)).eq(1);
        graph = graph->select_edges(mask);
        kept = kept.masked_select(mask);
    }
    check_sums(*graph, src, dst, kept, bytes);
    return 0;
}

} // namespace keyreduce::fuzz
