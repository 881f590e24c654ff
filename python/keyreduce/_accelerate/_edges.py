"""The graph of one step, which the layers of a model share."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._graph import SparseGraph
from .._plan import Plan
from .._reductions import by_index


class Edges(NamedTuple):
    """A stored graph. With `pairs`, the type of an edge is its pair of atoms.

    `pairs` then holds one edge of each pair, for which the radial network is evaluated. It may
    end with a few more rows, which no edge uses.
    """

    graph: list[Tensor]
    pairs: Tensor | None


def is_traced(tensor: Tensor) -> bool:
    """Return whether `tensor` is being traced, so that nothing may depend on its values."""
    if not torch.jit.is_scripting():
        return (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._len_torch_dispatch_stack() > 0
            or type(tensor) is not Tensor
            or tensor.is_meta
            or torch._C._are_functorch_transforms_active()
        )
    return False


def edges_of(
    src: Tensor, dst: Tensor, nodes: int, types: Tensor | None = None, count: int | None = None
) -> Edges:
    """Build the graph, with the orders of its edges that the forward and backward passes need."""
    graph = SparseGraph((nodes, nodes), src, dst, None, None, types, count)
    # The convolution has no use for partitions.
    return Edges(graph.with_schedule(None, 1).prepare().tensors(), None)


@torch.jit.unused
def paired_edges_of(src: Tensor, dst: Tensor, nodes: int, offsets: Tensor) -> Edges:
    """Build the graph, and find the edges that join the same two atoms in opposite directions.

    `offsets` are vectors that tell the periodic images of an atom apart, and change sign with the
    direction. Two edges form a pair only if those are exactly opposite, so that their lengths are
    the same function of the positions and the cell. Any other edge is a pair by itself.

    The gradient of a pair's length goes to one of its edges. Forces and stress are the same as
    without pairs, but gradients per edge are not.
    """
    forwards = torch.where((src <= dst).unsqueeze(1), offsets.detach(), -offsets.detach())
    # Adding zero turns -0.0 into 0.0, whose bits differ.
    bits = (forwards + 0.0).view(torch.int32)
    ends = torch.stack([torch.minimum(src, dst), torch.maximum(src, dst)], 1)
    keys = torch.cat([ends.int(), bits], 1)
    plan = Plan(keys, list(range(keys.shape[1])))
    pair_of_edge, count = plan.inverse, len(plan.counts)
    first_edges = by_index(torch.arange(len(src), device=src.device), pair_of_edge, count, "min")
    # Numbering the pairs in the order of the edges keeps the rows of the weights in that order too.
    pairs, order = first_edges.sort()
    types = torch.empty_like(order).scatter_(0, order, torch.arange(count, device=src.device))
    # No edge reads the rows that this adds.
    pairs = torch.nn.functional.pad(pairs, (0, rounded_up(count) - count))
    return Edges(edges_of(src, dst, nodes, types[pair_of_edge], len(pairs)).graph, pairs)


def rounded_up(rows: int) -> int:
    """Round a large number of rows up to one of 16 sizes between each two powers of two.

    oneDNN keeps about a megabyte of code and buffers for each size that it has met, and the number
    of edges changes with every step of a simulation.
    """
    step = 1 if rows < 128 else 1 << (rows.bit_length() - 5)
    return -(-rows // step) * step


def per_pair(edges: Edges, per_edge: Tensor) -> Tensor:
    """Return the rows of `per_edge` for which the radial network must be evaluated."""
    pairs = edges.pairs
    return per_edge if pairs is None else per_edge.index_select(0, pairs)


def leave_edges(data: dict[str, Tensor], edges: Edges) -> None:
    """Put the edges into a model's dictionary, which TorchScript lets hold only tensors."""
    discard_edges(data)
    for position, tensor in enumerate(edges.graph):
        data[f"_keyreduce_edges_{position}"] = tensor
    pairs = edges.pairs
    if pairs is not None:
        data["_keyreduce_pairs"] = pairs


def left_edges(data: dict[str, Tensor]) -> Edges:
    """Return what `leave_edges` put there. Its graph is an empty list if there is nothing."""
    graph: list[Tensor] = []
    while f"_keyreduce_edges_{len(graph)}" in data:
        graph.append(data[f"_keyreduce_edges_{len(graph)}"])
    return Edges(graph, data["_keyreduce_pairs"] if "_keyreduce_pairs" in data else None)


def discard_edges(data: dict[str, Tensor]) -> None:
    """Remove what `leave_edges` put there."""
    for position in range(len(left_edges(data).graph)):
        del data[f"_keyreduce_edges_{position}"]
    # Under TorchScript, the default of `pop` cannot be None.
    if "_keyreduce_pairs" in data:
        del data["_keyreduce_pairs"]  # noqa: RUF051
