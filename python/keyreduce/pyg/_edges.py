"""Turns a layer's argument `edge_index` into a graph, and caches what layers derive from it."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from .._graph import SparseGraph
from .._tracing import is_traced
from ._layer import name_of

_Derived = TypeVar("_Derived")
# What layers have derived from each graph that a caller passed. The edges of a `SparseGraph` never
# change, so an entry is never stale. Those of an `edge_index` can, so nothing is kept for it.
_CACHES: WeakKeyDictionary[SparseGraph, dict[Hashable, Any]] = WeakKeyDictionary()
# Below this many edges, it does not pay to ask for a schedule.
_FEW_EDGES = 50_000


class Looped(NamedTuple):
    """The edges after their own self-loops were replaced by one loop per node, listed last.

    Attributes:
        graph: The new graph.
        src, dst: The ends of its edges.
        kept: The positions of the original edges that it keeps, or None if it keeps all.
    """

    graph: SparseGraph
    src: Tensor
    dst: Tensor
    kept: Tensor | None

    def rows_kept(self, per_edge: Tensor) -> Tensor:
        """Drop the rows of the original self-loops."""
        return per_edge if self.kept is None else per_edge.index_select(0, self.kept)


class Edges:
    """The edges of one call of a layer, turned so that they point the way that messages flow.

    Args:
        layer: The layer, whose `flow` says which way that is.
        edge_index: A tensor `[2, edges]` or a `SparseGraph`.
        size: The numbers of nodes that send and that receive.
        reused: Whether the layer itself keeps what it builds from an `edge_index`.
    """

    def __init__(
        self, layer: MessagePassing, edge_index: Any, size: tuple[int, int], reused: bool = False
    ) -> None:
        self.size = size
        self._backwards = layer.flow == "target_to_source"
        self._reused = reused or isinstance(edge_index, SparseGraph)
        self._shared = isinstance(edge_index, SparseGraph) and not is_traced(edge_index._tensors[0])
        self._cache = _CACHES.setdefault(edge_index, {}) if self._shared else {}
        self._graph: SparseGraph | None = None
        self._rows: tuple[Tensor, Tensor] | None = None
        if isinstance(edge_index, SparseGraph):
            graph = self.derived("reverse", edge_index.reverse) if self._backwards else edge_index
            found = graph.num_src_nodes, graph.num_dst_nodes
            if found != size:
                raise ValueError(
                    f"{name_of(layer)}: the graph sends from {found[0]} nodes to {found[1]}, but "
                    f"the features need one from {size[0]} nodes to {size[1]}"
                )
            self._graph, self.count = graph, graph.num_edges
        else:
            src, dst = _rows_of(layer, edge_index)
            self._rows, self.count = (dst, src) if self._backwards else (src, dst), src.shape[0]

    def graph(self) -> SparseGraph:
        """Return the edges as a graph. Building it checks their ids, and sorts nothing yet."""
        if self._graph is None:
            assert self._rows is not None
            self._graph = self.new_graph(self.size, *self._rows)
        return self._graph

    def ends(self) -> tuple[Tensor, Tensor]:
        """Return the sender and the receiver of each edge, checked. Do not edit them."""
        graph = self.graph()
        return self._rows or self.derived("ends", graph.coo)

    def derived(self, key: Hashable, build: Callable[[], _Derived]) -> _Derived:
        """Return `build()`, which may depend only on the edges and on `key`.

        For a `SparseGraph`, the result is shared by all calls and layers while that graph lives.
        """
        key = key, self._backwards
        if key not in self._cache:
            # A tensor made in inference mode could not take part in later training.
            inferring = self._shared and torch.is_inference_mode_enabled()
            with torch.inference_mode(False) if inferring else nullcontext():
                self._cache[key] = build()
        result: _Derived = self._cache[key]
        return result

    def new_graph(self, size: tuple[int, int], src: Tensor, dst: Tensor) -> SparseGraph:
        """Build a graph that will live as long as these edges."""
        graph = SparseGraph(size, src, dst)
        # Partitions cost more to build than they save in one call.
        if self._reused or is_traced(src) or src.shape[0] < _FEW_EDGES:
            return graph
        return graph.with_schedule(partitions=1)

    def with_loops(self) -> Looped:
        """Give each node that both sends and receives exactly one self-loop, in PyG's order."""
        return self.derived("loops", self._build_loops)

    def _build_loops(self) -> Looped:
        # The new graph checks the ids that it gets, which are all unless some loops are dropped.
        src, dst = self._rows or self.ends()
        proper = src != dst
        kept = None
        if is_traced(src) or not proper.all():
            kept = proper.nonzero().squeeze(1)
            src, dst = (ids.index_select(0, kept) for ids in self.ends())
        nodes = torch.arange(min(self.size), dtype=src.dtype, device=src.device)
        src, dst = torch.cat([src, nodes]), torch.cat([dst, nodes])
        return Looped(self.new_graph(self.size, src, dst), src, dst, kept)


def _rows_of(layer: MessagePassing, edge_index: Any) -> tuple[Tensor, Tensor]:
    """Return the two rows of `edge_index`. `SparseGraph` checks their types and values."""
    if not isinstance(edge_index, Tensor):
        raise TypeError(
            f"{name_of(layer)}: edge_index must be a tensor [2, edges], a sparse matrix or a "
            f"SparseGraph, got {type(edge_index).__name__}"
        )
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(
            f"{name_of(layer)}: edge_index must have the shape [2, edges], got "
            f"{list(edge_index.shape)}"
        )
    rows = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    src, dst = rows.unbind()
    return src, dst
