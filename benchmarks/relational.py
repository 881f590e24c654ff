"""Relational SpMM with all three gradients, and what users write by hand for it."""

from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from contenders import Reducer
from report import OURS
from torch import Tensor


def with_gradients(width: int, scale: float = 1) -> dict[str, list[Reducer]]:
    """Give the contenders on a random graph of the size of FB15k-237 with its inverse edges."""
    nodes, edges, types = round(14_541 * scale), round(544_230 * scale), 474
    edge_index, edge_type = torch.randint(nodes, (2, edges)), torch.randint(types, (edges,))
    graph = keyreduce.SparseGraph.from_edge_index(edge_index, nodes, edge_type, types).prepare()
    shapes = [(types, width), (nodes, width), (edges,)]
    inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
    upstream = torch.rand(nodes, width)

    def by_hand(relation: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        gathered = x.index_select(0, edge_index[0]) * relation.index_select(0, edge_type)
        return torch.zeros_like(x).index_add_(0, edge_index[1], weight[:, None] * gathered)

    def run(forward: Callable[..., Tensor]) -> list[Tensor]:
        out = forward(*inputs)
        return [out, *torch.autograd.grad(out, inputs, upstream)]

    return {OURS: [partial(run, partial(keyreduce.rspmm, graph))], "torch": [partial(run, by_hand)]}
