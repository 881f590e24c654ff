"""Graph attention, as `gsddmm`, `edge_softmax` and `gspmm`."""

from typing import Any

import torch
import torch_geometric.nn as original
from torch import Tensor
from torch.nn import functional

from .._graph import SparseGraph
from .._message_passing import edge_softmax, gsddmm, gspmm
from ._aggregations import reduce_as_pyg
from ._edges import Edges
from ._layer import SameNameAsPyG, check_rows, for_pyg, graph_op, is_plain_linear, may_fuse, name_of

# The reductions with which a fused call can make the attributes of the self-loops.
_FILLS = ("add", "sum", "mean", "min", "max", "mul")


class GATConv(SameNameAsPyG, original.GATConv):
    """PyG's `GATConv`, which here stores only a few numbers per edge and head.

    That holds if `aggr` is sum, mean, min or max.
    """

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor | SparseGraph,
        edge_attr: Tensor | None = None,
        size: tuple[int | None, int | None] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        """Attend to the neighbours. For a bipartite graph, `x` is `(sources, destinations)`.

        With `return_attention_weights`, the result is `(out, (edge_index, weights))`. That
        `edge_index` includes the self-loops, and is a tensor even if a `SparseGraph` was given.
        """
        backwards, op = self.flow == "target_to_source", graph_op(self)
        # With a pair of features that flow backwards, PyG's two ways to propagate differ in which
        # tensor sends. The result is then left to PyG.
        if (
            op is None
            or (backwards and not isinstance(x, Tensor))
            or not self._may_fuse(edge_index)
        ):
            if size is None and isinstance(edge_index, SparseGraph):
                size = edge_index.num_src_nodes, edge_index.num_dst_nodes
            arguments = x, for_pyg(edge_index), edge_attr, size, return_attention_weights
            unfused: Tensor | tuple[Tensor, tuple[Tensor, Tensor]] = super().forward(*arguments)
            return unfused
        x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
        residual = None if self.res is None or x_dst is None else self.res(x_dst)
        senders, receivers = self._transformed(x_src, x_dst, isinstance(x, Tensor))
        edges = Edges(self, edge_index, self._size(senders, receivers, edge_index, size))
        graph = edges.with_loops().graph if self.add_self_loops else edges.graph()

        from_senders = _dots(senders, self.att_src)
        if receivers is None:
            scores = gsddmm(graph, "copy_lhs", from_senders)
        else:
            scores = gsddmm(graph, "add", from_senders, _dots(receivers, self.att_dst))
        if edge_attr is not None and self.lin_edge is not None:
            scores = scores + self._edge_scores(edges, edge_attr)
        attention = edge_softmax(graph, functional.leaky_relu(scores, self.negative_slope))
        attention = functional.dropout(attention, self.dropout, self.training)

        out = gspmm(graph, "mul", op, senders.to(attention.dtype), attention[..., None])
        out = out.flatten(1) if self.concat else out.mean(1)
        for term in (residual, self.bias):
            out = out if term is None else out + term
        if not return_attention_weights:
            return out
        ends = graph.coo()
        return out, (torch.stack(ends[::-1] if backwards else ends).long(), attention)

    def _may_fuse(self, edge_index: Any) -> bool:
        if self.lin_edge is not None:
            has_fill = not isinstance(self.fill_value, str) or self.fill_value in _FILLS
            if not (has_fill and is_plain_linear(self.lin_edge) and self.lin_edge.bias is None):
                return False
        return may_fuse(self, original.GATConv, edge_index)

    def _transformed(
        self, x_src: Tensor, x_dst: Tensor | None, one_set: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Apply the linear maps to both sides, giving `[nodes, heads, out_channels]`."""

        def apply(linear: Any, x: Tensor) -> Tensor:
            if x.dim() != 2:
                raise ValueError(
                    f"{name_of(self)}: x must have the shape [nodes, channels], got {list(x.shape)}"
                )
            rows: Tensor = linear(x).unflatten(1, (self.heads, self.out_channels))
            return rows

        shared = self.lin is not None
        sources = apply(self.lin if shared else self.lin_src, x_src)
        if x_dst is None:
            return sources, None
        if shared and one_set:
            return sources, sources
        return sources, apply(self.lin if shared else self.lin_dst, x_dst)

    def _size(
        self,
        senders: Tensor,
        receivers: Tensor | None,
        edge_index: Tensor | SparseGraph,
        size: tuple[int | None, int | None] | None,
    ) -> tuple[int, int]:
        """Return the numbers of nodes that send and that receive."""
        if receivers is not None:
            count = receivers.shape[0]
        elif size is not None and size[1] is not None:
            count = size[1]
        elif isinstance(edge_index, SparseGraph):
            count = edge_index.num_dst_nodes
        else:
            count = getattr(edge_index, "num_cols", None) or senders.shape[0]
        found = senders.shape[0], count
        if size is not None and any(a not in (None, b) for a, b in zip(size, found, strict=True)):
            raise ValueError(
                f"{name_of(self)}: size says that {size[0]} nodes send to {size[1]}, but x has "
                f"{found[0]} and {found[1]} rows"
            )
        return found

    def _edge_scores(self, edges: Edges, edge_attr: Tensor) -> Tensor:
        """Return what the edge attributes add to the scores, as `[edges, heads]`."""
        check_rows(self, "edge_attr", edge_attr, edges.count)
        rows = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        if self.add_self_loops:
            rows = edges.with_loops().rows_kept(rows)
            rows = torch.cat([rows, self._loop_attributes(edges, rows)])
        # att · (W e) = (att W) e, and the right side needs no row of all channels per edge.
        per_head = self.lin_edge.weight.unflatten(0, (self.heads, self.out_channels))
        return functional.linear(rows, (per_head * self.att_edge[0, :, :, None]).sum(1))

    def _loop_attributes(self, edges: Edges, rows: Tensor) -> Tensor:
        """Return the attributes of the added self-loops, given those of the other edges."""
        loops, fill = min(edges.size), self.fill_value
        if not isinstance(fill, str):
            value = 1.0 if fill is None else fill
            row = torch.as_tensor(value, dtype=rows.dtype, device=rows.device)
            return row.expand(loops, rows.shape[1])
        looped = edges.with_loops()
        # PyG reduces by row 1 of `edge_index`, whichever way the messages flow.
        side = 0 if self.flow == "target_to_source" else 1
        ends = (looped.src, looped.dst)[side][: rows.shape[0]]
        return reduce_as_pyg(rows, ends, None, edges.size[side], 0, fill)[:loops]


def _dots(rows: Tensor, vectors: Tensor) -> Tensor:
    """Return the dot of `rows [nodes, heads, width]` with `vectors [1, heads, width]`, per head."""
    # A product with a block-diagonal matrix is faster than a sum over so short a dimension.
    heads = torch.eye(vectors.shape[1], dtype=vectors.dtype, device=vectors.device)
    return rows.flatten(1) @ (vectors[0, :, :, None] * heads[:, None]).flatten(0, 1)
