// The softmax of a score per edge, over the edges that share a destination.

#include "keyreduce/message_passing.hpp"
#include "torch_ops/message_passing/features.hpp"
#include "torch_ops/segment/softmax.hpp"

namespace keyreduce {

using namespace detail;

at::Tensor edge_softmax(const SparseGraph& graph, const at::Tensor& scores) {
    const Features features(graph, view_set(Axis::dst) | view_set(Axis::edge),
                            {{{scores, {"edge_softmax", "scores"}}, Axis::edge}});
    const Graph& edges = features.graph();
    const at::Tensor& order = edges.order(Axis::dst);
    return editable_softmax(scores,
                            {as_type(edges.offsets(Axis::dst), at::kLong), order,
                             edges.compact(Axis::dst) ? order : edges.ids(Axis::dst)},
                            false);
}

} // namespace keyreduce
