"""The relational graph convolution, with one pass over the edges for all relations.

    out[v] = x[v] root + bias + Σ_r (op of x[u] over the edges u → v of the type r) weight[r]

For each relation, PyG scans all edges, and multiplies a row for every node by `weight[r]`. Most of
those rows are 0. Here only the pairs (r, v) that have an edge get a row.
"""

from typing import Any, NamedTuple

import torch
import torch_geometric.nn as original
from torch import Tensor

from .._graph import SparseGraph
from .._message_passing import gspmm
from .._plan import Plan
from ._edges import Edges
from ._layer import SameNameAsPyG, check_rows, for_pyg, graph_op, may_fuse, name_of, plus


class _Pairs(NamedTuple):
    """The pairs (relation, destination) that have edges.

    They are sorted by relation.

    Attributes:
        counts: For each relation that has pairs, their number.
        inwards: The graph that leads each edge from its source to its pair.
        outwards: The plan that groups the pairs by destination.
    """

    counts: dict[int, int]
    inwards: SparseGraph
    outwards: Plan


class RGCNConv(SameNameAsPyG, original.RGCNConv):
    """PyG's `RGCNConv`, with one pass over the edges if `aggr` is sum, mean, min or max."""

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor] | None,
        edge_index: Tensor | SparseGraph,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """Convolve `x`, which holds features, integer node ids, or is None for the ids 0, 1, ...

        For a bipartite graph, `x` is `(sources, destinations)`. Give `edge_type` unless
        `edge_index` is a `SparseGraph` that has types.
        """
        op = graph_op(self)
        if op is None or not may_fuse(self, original.RGCNConv, edge_index):
            if edge_type is None and isinstance(edge_index, SparseGraph):
                edge_type = edge_index.edge_type
            types = None if edge_type is None else edge_type.long()
            unfused: Tensor = super().forward(x, for_pyg(edge_index), types)
            return unfused
        x_src, x_dst = x if isinstance(x, tuple) else (x, x)
        for side in (x_src, x_dst):
            if side is not None and side.dim() != (2 if side.is_floating_point() else 1):
                raise ValueError(
                    f"{name_of(self)}: x must be floats [nodes, channels] or integers [nodes], got "
                    f"{side.dtype} of the shape {list(side.shape)}"
                )
        has_features = x_src is not None and x_src.is_floating_point()
        if self.num_blocks is not None and not has_features:
            raise ValueError(f"{name_of(self)}: with num_blocks, x must hold floats")
        size = self._num_nodes(x_src), self._num_nodes(x_dst)
        pairs = self._pairs(Edges(self, edge_index, size), edge_type, has_features)

        weight = self.weight
        if self.num_bases is not None:
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        if has_features:
            rows = gspmm(pairs.inwards, "copy_lhs", op, x_src)
            # One `bmm` over runs that are padded to one length would need fewer calls. It is slower
            # on the CPU, because it computes the padding and copies a matrix for every chunk.
            matrices = weight.unbind()
            runs = zip(pairs.counts, rows.split(list(pairs.counts.values())), strict=True)
            rows = torch.cat([_product(run, matrices[relation]) for relation, run in runs])
        else:
            embeddings = weight if x_src is None else weight[:, x_src]
            rows = gspmm(pairs.inwards, "copy_lhs", op, embeddings.flatten(0, 1))
        out = pairs.outwards.reduce(rows)[0]

        if self.root is not None:
            if x_dst is None:
                out = out + self.root
            elif x_dst.is_floating_point():
                out = out.addmm(x_dst, self.root)
            else:
                out = out + self.root[x_dst]
        return plus(out, self.bias)

    def _num_nodes(self, x: Tensor | None) -> int:
        return int(self.in_channels_l) if x is None else x.shape[0]

    def _pairs(self, edges: Edges, edge_type: Tensor | None, has_features: bool) -> _Pairs:
        """Find the pairs, from the types in `edge_type` or in the graph."""
        stored = edges.graph().num_types is not None
        if stored == (edge_type is not None):
            raise ValueError(
                f"{name_of(self)}: the edge types must be either in edge_type or in a SparseGraph, "
                f"got {'both' if stored else 'neither'}"
            )
        if edge_type is not None:
            return self._build_pairs(edges, edge_type, has_features)
        key = "pairs", self.num_relations, has_features
        return edges.derived(
            key, lambda: self._build_pairs(edges, edges.graph().edge_type, has_features)
        )

    def _build_pairs(self, edges: Edges, edge_type: Any, has_features: bool) -> _Pairs:
        check_rows(self, "edge_type", edge_type, edges.count)
        if edge_type.dim() != 1 or edge_type.is_floating_point():
            raise TypeError(
                f"{name_of(self)}: edge_type must be a vector of integers, got {edge_type.dtype} "
                f"of the shape {list(edge_type.shape)}"
            )
        (src, dst), (sources, destinations) = edges.ends(), edges.size
        types = edge_type.long()
        plan = Plan(torch.stack([types, dst], 1), [0, 1])
        relations, nodes = plan.keys.unbind(1)
        present, lengths = relations.unique_consecutive(return_counts=True)
        counts = dict(zip(present.tolist(), lengths.tolist(), strict=True))
        for found in counts:
            if not 0 <= found < self.num_relations:
                raise IndexError(
                    f"{name_of(self)}: edge types must be from 0 to {self.num_relations - 1}, "
                    f"got {found}"
                )
        if not has_features:
            # The source of a message is then a row of the weights: [relation, node].
            src, sources = types * sources + src, self.num_relations * sources
        inwards = edges.new_graph((sources, nodes.shape[0]), src, plan.inverse)
        # Without edges, one empty product still gives the weights their gradient of 0.
        return _Pairs(counts or {0: 0}, inwards, Plan.from_index(nodes, destinations))


def _product(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply by a matrix, which is `[blocks, in, out]` if it is block-diagonal."""
    if matrix.dim() == 2:
        return rows.mm(matrix)
    blocks: Tensor = rows.unflatten(1, matrix.shape[:2]).transpose(0, 1)
    return blocks.bmm(matrix).transpose(0, 1).flatten(1)
