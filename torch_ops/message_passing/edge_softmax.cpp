// The softmax of a score per edge, over the edges that share a destination.

#include "keyreduce/message_passing.hpp"
#include "torch_ops/message_passing/features.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce {

using namespace detail;

at::Tensor edge_softmax(const SparseGraph& graph, const at::Tensor& scores) {
    const Features features(graph, view_set(Axis::dst) | view_set(Axis::edge),
                            {{{scores, {"edge_softmax", "scores"}}, Axis::edge}});
    const Graph& edges = features.graph();
    const at::Tensor order = as_type(edges.order(Axis::dst), at::kLong);
    const MappingTensors mapping{
        as_type(edges.offsets(Axis::dst), at::kLong), order,
        edges.compact(Axis::dst) ? order : as_type(edges.ids(Axis::dst), at::kLong)};
    const at::Tensor widened = as_type(scores, compute_type(scores.scalar_type()));
    // out[e] = exp(s[e] - m[v]) / Σ exp(s[e'] - m[v]), over the edges e' into the destination v of
    // e. The result does not depend on the maximum m, which only prevents overflow, so m is
    // detached.
    const at::Tensor greatest = segment_reduce(widened.detach(), mapping, "max");
    const at::Tensor powers =
        widened.sub(broadcast(greatest.masked_fill(greatest.isneginf(), 0), mapping)).exp_();
    const at::Tensor totals = segment_reduce(powers, mapping);
    return as_type(powers.div(broadcast(totals.masked_fill(totals.eq(0), 1), mapping)),
                   scores.scalar_type());
}

} // namespace keyreduce
