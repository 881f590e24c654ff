"""The graph of a step, whole or cut into tiles of edges. The layers of a step share it.

The weights of all edges take gigabytes in a large system. glibc maps every block above 32 MB anew,
and the page faults then cost more than the arithmetic. A tile's tensors are small enough to be
reused from the heap, and much of them stays in the cache.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakIdKeyDictionary

from .._graph import SparseGraph
from .._tracing import is_traced, untraced
from ._origins import Seen
from ._waits import is_captured


def graph_of(src: Tensor, dst: Tensor, sources: int, destinations: int) -> list[Tensor]:
    """Build a graph, with the orders of its edges that the forward and backward passes need."""
    # The convolution has no use for partitions.
    return SparseGraph((sources, destinations), src, dst).with_schedule(None, 1).prepare().tensors()


class Tile(NamedTuple):
    """Some edges, as a graph of their own. `sources` are the nodes that it numbers from 0."""

    graph: list[Tensor]
    sources: Tensor


class Tiling(NamedTuple):
    """The edges in the `order` of their destinations, cut into tiles of one `size`.

    The last tile is filled up with edges whose attributes must be zero. `destinations` holds the
    node of each row of the tiles' results.
    """

    order: Tensor | None
    size: int
    tiles: list[Tile]
    destinations: Tensor

    def split(self, per_edge: Tensor) -> tuple[Tensor, ...]:
        """Return the rows of each tile, with zeros for the edges that were added."""
        rows = per_edge if self.order is None else per_edge.index_select(0, self.order)
        added = rows.new_zeros(self.size * len(self.tiles) - len(rows), *rows.shape[1:])
        return torch.cat([rows, added]).split(self.size)


def _tiling_of(src: Tensor, dst: Tensor, size: int) -> Tiling:
    order = None if bool((dst[1:] >= dst[:-1]).all()) else dst.argsort(stable=True)
    ends = torch.stack([src, dst]) if order is None else torch.stack([src, dst])[:, order]
    ends = torch.cat([ends, ends[:, -1:].expand(2, -len(src) % size)], 1)
    tiles, rows = [], []
    for own_src, own_dst in ends.split(size, 1):
        sources, own_src = own_src.unique(return_inverse=True)  # noqa: PLW2901
        destinations, own_dst = own_dst.unique_consecutive(return_inverse=True)  # noqa: PLW2901
        tiles.append(Tile(graph_of(own_src, own_dst, len(sources), len(destinations)), sources))
        rows.append(destinations)
    return Tiling(order, size, tiles, torch.cat(rows))


def _tile_size(edges: int, most: int) -> int:
    """Share the edges evenly among tiles, of one of 16 sizes between each two powers of two."""
    share = -(-edges // -(-edges // most))
    step = 1 << max(share.bit_length() - 5, 0)
    return -(-share // step) * step


# What was built for a step, beside its edge attributes, with which it goes away.
_BUILT: Any = WeakIdKeyDictionary()


class Edges(NamedTuple):
    """The edges as a layer gets them. Row `source_row` of `ids` holds the sources."""

    ids: Tensor
    source_row: int
    attributes: Tensor

    def graph(self, nodes: int) -> list[Tensor]:
        """Return the whole graph."""
        return self._shared(("nodes", nodes), lambda src, dst: graph_of(src, dst, nodes, nodes))

    def tiling(self, most: int) -> Tiling:
        """Return tiles of at `most` that many edges."""
        size = _tile_size(self.ids.size(1), most)
        return self._shared(("size", size), lambda src, dst: _tiling_of(src, dst, size))

    def _shared(self, wanted: tuple[str, int], build: Callable[[Tensor, Tensor], Any]) -> Any:
        """Return what an earlier layer built from these very edges, or build it."""
        built: list[tuple[Any, Any]] = []
        # A real tensor can outlive a trace, and a later trace must not take its graph as constant.
        if type(self.attributes) is not Tensor or not is_traced(self.attributes):
            seen, built = _BUILT.get(self.attributes, (None, []))
            if seen is None or not self._are_same(seen):
                _, built = _BUILT[self.attributes] = Seen(self.ids), []
        # A symbolic size has no hash, and comparing it would add a guard to the trace.
        modes = torch.is_inference_mode_enabled(), is_captured(self.ids)
        key = wanted[0], str(wanted[1]), self.source_row, modes
        result = dict(built).get(key)
        if result is None:
            result = build(self.ids[self.source_row], self.ids[1 - self.source_row])
            built.append((key, result))
        return result

    def _are_same(self, seen: Seen) -> bool:
        """Return whether an earlier layer has `seen` these ids."""
        ids = self.ids
        if not seen.is_same(ids):
            return False
        # An inference tensor has no version, so only its values show even an ordinary edit.
        if ids.is_cpu or (ids.is_inference() and not is_captured(ids)):
            return all(seen.checks(ids))
        for check in seen.checks(ids):
            message = "keyreduce.accelerate: the edge index was edited in place between two layers"
            torch._assert_async(check, message)
        return True


class Gather(torch.autograd.Function):
    """Gives `features` again, and its rows `ids`.

    Each tile gathers from the first result of the tile before. The gradients of all tiles then add
    up in one tensor, where `index_select` would make one of the full size for each tile.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        ctx.ids, ctx.shape = ids, features.shape
        ctx.set_materialize_grads(False)
        return features.view_as(features), features.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, total: Tensor | None, rows: Tensor | None) -> tuple[Tensor | None, None]:
        if rows is None:
            return total, None
        total = rows.new_zeros(ctx.shape) if total is None else total
        return total.index_add_(0, ctx.ids, rows), None


@contextmanager
def recomputed(compute: Callable[[], Tensor]) -> Iterator[Tensor]:
    """Give `compute()`, of which autograd keeps nothing: the backward pass computes it again.

    That also holds for operations within the block that save the result. Unlike under torch's
    checkpointing, those operations do not run again themselves.
    """
    count = 0
    again: dict[int, Tensor] = {}

    def number(_: Tensor) -> int:
        nonlocal count
        count += 1
        return count - 1

    def unpack(saved: int | Tensor) -> Tensor:
        if isinstance(saved, Tensor):
            return saved
        if saved not in again:
            found: list[Tensor] = []
            hooks = saved_tensors_hooks(lambda t: found.append(t.detach()), torch.as_tensor)
            # The backward pass may run under `vmap`, where `compute` would save other tensors.
            with untraced(), torch.enable_grad(), hooks:
                found.append(compute().detach())
            again.update(enumerate(found))
        return again.pop(saved)

    with saved_tensors_hooks(number, unpack):
        result = compute()
    address = id(result)
    with saved_tensors_hooks(lambda t: count if id(t) == address else t.detach(), unpack):
        yield result
