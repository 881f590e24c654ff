"""The graph convolution of Kipf and Welling, as one `gspmm`."""

from typing import Any

import torch
import torch_geometric.nn as original
from torch import Tensor

from .._graph import SparseGraph
from .._message_passing import gsddmm, gspmm
from ._edges import Edges
from ._layer import SameNameAsPyG, check_rows, for_pyg, graph_op, may_fuse, name_of, plus


class GCNConv(SameNameAsPyG, original.GCNConv):
    """PyG's `GCNConv`, which here stores no message per edge if `aggr` is sum, mean, min or max."""

    # With `cached=True`, the normalised edges and their weights. PyG's `forward` keeps the edges as
    # a tensor, and the fused one as a graph that points the way that messages flow.
    _cached_edge_index: tuple[Any, Tensor] | None

    def forward(
        self, x: Tensor, edge_index: Tensor | SparseGraph, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Convolve `x [..., nodes, in_channels]`. `edge_weight` has one number per edge."""
        cached, op = self._cached_edge_index, graph_op(self)
        if op is None or not may_fuse(self, original.GCNConv, cached[0] if cached else edge_index):
            if cached and isinstance(cached[0], SparseGraph):
                graph = cached[0].reverse() if self.flow == "target_to_source" else cached[0]
                self._cached_edge_index = for_pyg(graph), cached[1]
            unfused: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return unfused
        if not isinstance(x, Tensor):
            raise ValueError(
                f"{name_of(self)}: x must be one tensor, since the layer takes no bipartite "
                f"graphs, got {type(x).__name__}"
            )
        graph, weight = self._weighted(x, edge_index, edge_weight)
        nodes_first = self.node_dim in (0, -x.dim())
        rows = self.lin(x) if nodes_first else self.lin(x).movedim(self.node_dim, 0)
        if weight is None:
            out = gspmm(graph, "copy_lhs", op, rows)
        else:
            dtype = torch.promote_types(rows.dtype, weight.dtype)
            out = gspmm(graph, "mul", op, rows.to(dtype), weight.to(dtype))
        return plus(out if nodes_first else out.movedim(0, self.node_dim).contiguous(), self.bias)

    def _weighted(
        self, x: Tensor, edge_index: Tensor | SparseGraph, weight: Tensor | None
    ) -> tuple[SparseGraph, Tensor | None]:
        """Return the graph that the messages take, and the weights of its edges."""
        nodes = x.shape[self.node_dim]
        if self._cached_edge_index is not None:
            kept, weight = self._cached_edge_index
            if not isinstance(kept, SparseGraph):
                kept = Edges(self, kept, (nodes, nodes), reused=True).graph()
                self._cached_edge_index = kept, weight
            return kept, weight
        edges = Edges(self, edge_index, (nodes, nodes), reused=self.cached and self.normalize)
        if weight is not None:
            check_rows(self, "edge_weight", weight, edges.count)
            weight = weight.reshape(weight.shape[0])
        if not self.normalize:
            return edges.graph(), weight
        if self.add_self_loops:
            graph, src, dst, _ = edges.with_loops()
        else:
            graph, (src, dst) = edges.graph(), edges.ends()
        if weight is None:
            # As in PyG, `improved` has no effect on a graph without weights.
            key = "normalised", self.add_self_loops, x.dtype
            weight = edges.derived(key, lambda: _normalised_ones(graph, src, dst, x.dtype))
        else:
            weight = weight if weight.is_floating_point() else weight.to(x.dtype)
            if self.add_self_loops:
                weight = _with_loop_weights(edges, weight, 2.0 if self.improved else 1.0)
            factors = _inverse_roots(gspmm(graph, "copy_rhs", "sum", None, weight))
            weight = gsddmm(graph, "mul", factors, factors).to(weight.dtype) * weight
        if self.cached:
            self._cached_edge_index = graph, weight
        return graph, weight


def _inverse_roots(degrees: Tensor) -> Tensor:
    """Return `1 / sqrt(degrees)` in at least float32, or 0 where a degree is 0."""
    degrees = degrees.to(torch.promote_types(degrees.dtype, torch.float32))
    return degrees.masked_fill(degrees == 0, torch.inf).rsqrt()


def _normalised_ones(graph: SparseGraph, src: Tensor, dst: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `1 / sqrt(degree[src] * degree[dst])` for each edge of a graph without weights."""
    factors = _inverse_roots(graph.in_degrees().to(torch.promote_types(dtype, torch.float32)))
    # Without a gradient to compute, indexing is faster than `gsddmm` on single numbers.
    return factors.index_select(0, src).mul_(factors.index_select(0, dst)).to(dtype)


def _with_loop_weights(edges: Edges, weight: Tensor, default: float) -> Tensor:
    """Return the weights for `edges.with_loops()`. A node that had a self-loop keeps its weight."""
    looped = edges.with_loops()
    of_loops = weight.new_full((edges.size[0],), default)
    if looped.kept is not None:
        src, dst = edges.ends()
        is_loop = src == dst
        of_loops = of_loops.index_put((src[is_loop],), weight[is_loop])
    return torch.cat([looped.rows_kept(weight), of_loops])
