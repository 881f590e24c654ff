#include <thread>

#include <keyreduce/keyreduce.hpp>

#include "tests/api/support.hpp"

namespace keyreduce::testing {
namespace {

/// Returns a graph with the edges 2 -> 1, 0 -> 0 and 1 -> 1, whose types are 1, 0 and 0.
SparseGraph three_edges() {
    return SparseGraph::from_edge_index(longs({2, 0, 1, 1, 0, 1}).view({2, 3}), 3,
                                        longs({1, 0, 0}));
}

} // namespace

TEST_CASE("a graph has degrees, and can be turned round") {
    const SparseGraph graph = three_edges();
    CHECK(graph.in_degrees().equal(longs({1, 2, 0})));
    CHECK(graph.out_degrees().equal(longs({1, 1, 1})));
    CHECK(graph.reverse().coo().dst_ids.equal(longs({2, 0, 1})));
}

TEST_CASE("the graph operators and their gradients work without Python") {
    const SparseGraph graph = three_edges();
    const at::Tensor x = doubles({1, 2, 3}).requires_grad_();
    const at::Tensor out = rspmm(graph, doubles({10, 100}), x);
    CHECK(out.equal(doubles({10, 320, 0})));
    out.sum().backward();
    CHECK(x.grad().equal(doubles({10, 10, 100})));
    CHECK(gspmm(graph, "copy_lhs", "max", x, {}).equal(doubles({1, 3, 0})));
    CHECK(gsddmm(graph, "sub", x, x).equal(doubles({1, 0, 0})));
    CHECK(edge_softmax(graph, doubles({5, 9, 5})).equal(doubles({0.5, 1, 0.5})));
    CHECK(generalized_rspmm(longs({0, 2}).view({2, 1}), longs({0}), doubles({2}), doubles({5}), x)
              .equal(doubles({30, 0, 0})));
}

TEST_CASE("a graph gives its formats, subgraphs and stored form") {
    const SparseGraph graph = SparseGraph::from_tensors(three_edges().prepare().tensors());
    const Compressed csc = graph.csc();
    CHECK(csc.offsets.equal(longs({0, 1, 3, 3})));
    CHECK(csc.ids.equal(longs({0, 2, 1})));
    CHECK(csc.edge_ids.equal(longs({1, 0, 2})));
    CHECK(graph.select_edges(longs({1, 0, 1}).to(at::kBool)).coo().src_ids.equal(longs({2, 1})));
    CHECK(message_of<c10::IndexError>([] {
              const SparseGraph bad({2, 2}, longs({2}), longs({0}));
          }) == "keyreduce.SparseGraph: src_ids must lie in [0, 2), got 2 at position 0");
}

TEST_CASE("tiles of tensors without elements, whose data is null, give zeros") {
    const at::Tensor none = longs({});
    const SparseGraph graph = SparseGraph({0, 2}, none, none).with_schedule(1, 2);
    const at::Tensor x = doubles({}).view({0, 2, 40}).requires_grad_();
    const at::Tensor weights = doubles({}).view({0, 2, 1}).requires_grad_();
    const at::Tensor zeros = x.new_zeros({2, 2, 40});
    const at::Tensor out = gspmm(graph, "mul", "sum", x, weights);
    CHECK(out.equal(zeros));
    out.sum().backward();
    CHECK(weights.grad().sizes() == weights.sizes());
    CHECK(gsddmm(graph, "dot", x, zeros).sizes() == weights.sizes());
    CHECK(hag::aggregate(hag::build(graph, {}, true), x).equal(zeros));
}

TEST_CASE("a stored size that overflows or cannot fit is refused") {
    const std::size_t position = GENERATE(1, 2, 3);
    const std::int64_t size = GENERATE(std::int64_t{1} << 47, INT64_MAX);
    std::vector<at::Tensor> tensors = three_edges().tensors();
    tensors[position] = tensors[position].new_empty({size, 0});
    CHECK(message_of<c10::ValueError>([&] {
              SparseGraph::from_tensors(tensors);
          }).starts_with("keyreduce.SparseGraph: "));
}

TEST_CASE("threads can share a graph that has yet to build its views") {
    const SparseGraph graph = three_edges();
    std::vector<at::Tensor> results(4);
    {
        std::vector<std::jthread> threads;
        for (at::Tensor& result : results) {
            threads.emplace_back(
                [&] { result = gspmm(graph, "copy_lhs", "sum", doubles({1, 2, 3}), {}); });
        }
    }
    for (const at::Tensor& result : results) {
        CHECK(result.equal(doubles({1, 5, 0})));
    }
}

} // namespace keyreduce::testing
