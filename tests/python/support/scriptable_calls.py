"""One small function of `(x, index)` for each public operator and class.

`x` is `[rows, 4]`, and `index` holds a number below 3 for each row.
"""

import keyreduce
import torch
from keyreduce import Block, Gradient, Plan, SparseGraph
from torch import Tensor


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.sin().sum(0).flatten() for part in parts])


def _stored(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    return x.flip(0).unsqueeze(1), torch.stack(
        [torch.arange(index.shape[0], device=index.device), index], 1
    )


def _edges(index: Tensor) -> Tensor:
    return torch.stack([torch.arange(index.shape[0], device=index.device), index])


def _graph(index: Tensor) -> SparseGraph:
    return SparseGraph.from_edge_index(_edges(index), index.shape[0], index.flip(0), 3)


def reduce(x: Tensor, index: Tensor) -> Tensor:
    position_gradients, table = _stored(x, index)
    cells = x.cos()[:, None, None]
    blocks = torch.ops.reduce.reduce(
        x, index[:, None], 0, position_gradients, table, cells, table[:, :1]
    )
    return _joined([blocks[0][0], blocks[1][0], blocks[2][0]])


def by_key(x: Tensor, index: Tensor) -> Tensor:
    position_gradients, table = _stored(x, index)
    values, _, gradients, _ = keyreduce.by_key(x, index, 0, "std", [position_gradients], [table])
    return _joined([values, gradients[0]])


def by_index(x: Tensor, index: Tensor) -> Tensor:
    return _joined([keyreduce.by_index(x, index, 4, "max")])


def by_offsets(x: Tensor, index: Tensor) -> Tensor:
    offsets = (index[None] < torch.arange(4, device=index.device)[:, None]).sum(1)
    return _joined([keyreduce.by_offsets(x, offsets, "var")])


def plan(x: Tensor, index: Tensor) -> Tensor:
    grouped = Plan.from_tensors(Plan(index, 0).to(x.device).tensors())
    return _joined([x * grouped.broadcast(grouped.reduce(x, "mean")[0])])


def numbered_plans(x: Tensor, index: Tensor) -> Tensor:
    offsets = (index[None] < torch.arange(4, device=index.device)[:, None]).sum(1)
    by_index, by_offsets = Plan.from_index(index, 4), Plan.from_offsets(offsets)
    many = by_index.reduce_many(x, ["mean", "max", "logsumexp", "prod"], 2.0)
    least = by_offsets.reduce(x, "argmin", empty=1)[0].to(x.dtype)
    return _joined([many[0] + many[1], many[2] * many[3], least, by_offsets.softmax(x, True)])


def block(x: Tensor, index: Tensor) -> Tensor:
    position_gradients, table = _stored(x, index)
    whole = Block(x, index, ["system"], {"positions": Gradient(position_gradients, table)})
    reduced = whole.reduce_by("system", "mean")
    return _joined([reduced.values, reduced.gradients["positions"].values])


def rspmm(x: Tensor, index: Tensor) -> Tensor:
    return _joined([keyreduce.rspmm(_graph(index), x[:3].cos(), x, x[:, 0], "mul", "mean")])


def generalized_rspmm(x: Tensor, index: Tensor) -> Tensor:
    return _joined(
        [keyreduce.generalized_rspmm(_edges(index).flip(0), index, x[:, 0], x[:3].cos(), x)]
    )


def gspmm(x: Tensor, index: Tensor) -> Tensor:
    graph = _graph(index).with_schedule(2, 2).prepare()
    return _joined([keyreduce.gspmm(graph, "mul", "max", x, x[:, 1])])


def gsddmm(x: Tensor, index: Tensor) -> Tensor:
    return _joined([keyreduce.gsddmm(_graph(index), "dot", x, x.cos())])


def edge_softmax(x: Tensor, index: Tensor) -> Tensor:
    return _joined([keyreduce.edge_softmax(_graph(index), x)])


def select_edges(x: Tensor, index: Tensor) -> Tensor:
    graph = _graph(index).select_edges(index != 1)
    return _joined([keyreduce.gspmm(graph, "copy_lhs", "sum", x)])


def reverse(x: Tensor, index: Tensor) -> Tensor:
    graph = _graph(index).reverse()
    degrees = graph.in_degrees() + graph.out_degrees()
    return _joined([keyreduce.gspmm(graph, "copy_lhs", "sum", x) * degrees[:, None]])


def formats(x: Tensor, index: Tensor) -> Tensor:
    offsets, sources, edges = _graph(index).csc()
    graph = SparseGraph((x.shape[0], x.shape[0]), sources, None, None, offsets, None, None)
    return _joined([keyreduce.gspmm(graph, "mul", "sum", x, x[edges]), x[graph.coo()[1]]])


def through_a_hag(x: Tensor, stored: list[Tensor]) -> Tensor:
    hag = keyreduce.hag.Hag.from_tensors(stored).to(x.device)
    return _joined([keyreduce.hag.aggregate(hag, x[:4], op) for op in ["mean", "max"]])


def small_hag():
    """Sources 0 to 2 go to destinations 0 to 2, and source 3 to the last of them."""
    src, dst = torch.tensor([[0, 1, 2] * 3 + [3], [0, 0, 0, 1, 1, 1, 2, 2, 2, 2]])
    return keyreduce.hag.build(SparseGraph((4, 3), src, dst), always=True)


FUNCTIONS = [
    reduce,
    by_key,
    by_index,
    by_offsets,
    plan,
    block,
    rspmm,
    generalized_rspmm,
    gspmm,
    gsddmm,
    edge_softmax,
    select_edges,
    formats,
    numbered_plans,
    reverse,
]


def all_together(x: Tensor, index: Tensor) -> list[Tensor]:
    return [
        reduce(x, index),
        by_key(x, index),
        by_index(x, index),
        by_offsets(x, index),
        plan(x, index),
        block(x, index),
        rspmm(x, index),
        generalized_rspmm(x, index),
        gspmm(x, index),
        gsddmm(x, index),
        edge_softmax(x, index),
        select_edges(x, index),
        formats(x, index),
        numbered_plans(x, index),
        reverse(x, index),
    ]


def arguments(rows, dtype=torch.float64):
    return torch.randn(rows, 4, dtype=dtype), torch.randperm(rows) % 3
