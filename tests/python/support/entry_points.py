"""Every way into the library that can reduce rows into groups, behind one calling convention.

A graph operator gets an edge from each row to its group, and neutral weights and relations.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import keyreduce
import pytest
import torch
from graphs import GRAPH_OPS
from reference import OPS, Block
from support import FIXED_SIZE, KEYED, Operator, count_groups


class Route(NamedTuple):
    name: str
    ops: list
    # Takes (values, index, num_groups, op).
    by_group: Callable | None = None
    # Or, for keys and gradient blocks, (block, columns, op). It leaves out groups without rows.
    keyed: Callable | None = None

    def __call__(self, values, index, op, num_groups=None):
        """Reduce row `r` of a matrix into group `index[r]`."""
        index = torch.as_tensor(index, device=values.device)
        if self.keyed:
            return self.keyed(Block(values, index[:, None], [], []), [0], op).values
        groups = count_groups(index) if num_groups is None else num_groups
        return self.by_group(values, index, groups, op)


def _names(table):
    return [f"column_{column}" for column in range(table.shape[1])]


def _through_block(block, columns, op):
    pairs = zip(block.gradients, block.gradient_keys, strict=True)
    gradients = {f"gradients_{i}": keyreduce.Gradient(*pair) for i, pair in enumerate(pairs)}
    names = _names(block.keys)
    whole = keyreduce.Block(block.values, block.keys, names, gradients)
    out = whole.reduce_by([names[column] for column in columns], op)
    parts = out.gradients.values()
    return Block(out.values, out.keys, [one.values for one in parts], [one.keys for one in parts])


def _through_metatensor(block, columns, op):
    core = pytest.importorskip("metatensor", reason="needs metatensor-core")

    def converted(values, names, table):
        # Samples must be distinct.
        table = torch.cat([table, torch.arange(len(table))[:, None]], 1).int().numpy()
        samples = core.Labels([*names, "row"], table, assume_unique=True)
        return core.TensorBlock(values, samples, [], core.Labels.range("p", values.shape[1]))

    names = _names(block.keys)
    whole = converted(block.values, names, block.keys)
    for i, (values, table) in enumerate(zip(block.gradients, block.gradient_keys, strict=True)):
        whole.add_gradient(str(i), converted(values, ["sample", *_names(table)[1:]], table))
    away = [name for column, name in enumerate([*names, "row"]) if column not in columns]
    out = getattr(keyreduce.metatensor, f"{op}_over_samples_block")(whole, away)
    keys = torch.tensor(out.samples.values)[:, : len(columns)]
    return Block(out.values, keys, [one.values for _, one in out.gradients()], [])


def _across_ranks(block, columns, op):
    return Block(*keyreduce.distributed.by_key(*block[:2], columns, op, *block[2:]))


def graph_of(index, groups):
    rows = torch.arange(len(index), dtype=index.dtype, device=index.device)
    types = torch.zeros_like(index)
    return keyreduce.SparseGraph((len(index), groups), rows, index, edge_type=types, num_types=1)


def _gspmm(message, x, index, groups, op, schedule=(None, None)):
    neutral = x.new_full((len(x),), int(message in ("mul", "div")))
    sides = (None, x) if message == "copy_rhs" else (x, neutral)
    return keyreduce.gspmm(graph_of(index, groups).with_schedule(*schedule), message, op, *sides)


def _rspmm(message, x, index, groups, op):
    width = x.shape[1]
    relation = x.new_full((1, width), int(message != "add"))
    if message == "rotate":
        x, relation = (torch.cat([real, torch.zeros_like(real)], 1) for real in (x, relation))
    return keyreduce.rspmm(graph_of(index, groups), relation, x, None, message, op)[:, :width]


def _generalized_rspmm(x, index, groups, op):
    ids = torch.stack([index, torch.arange(len(x)).to(index)])
    square = x if groups <= len(x) else torch.cat([x, x.new_zeros(groups - len(x), x.shape[1])])
    ones = x.new_ones(len(x)), x.new_ones(1, x.shape[1])
    word = "add" if op == "sum" else op
    return keyreduce.generalized_rspmm(ids, torch.zeros_like(index), *ones, square, word)[:groups]


def _hag(x, index, groups, op):
    return keyreduce.hag.aggregate(keyreduce.hag.build(graph_of(index, groups), always=True), x, op)


def _behind_gsddmm(x, index, groups, op):
    nodes = x.new_zeros(groups, x.shape[1], requires_grad=True)
    spread = keyreduce.gsddmm(graph_of(index, groups), "copy_rhs", None, nodes)
    return torch.autograd.grad(spread, nodes, x, create_graph=True)[0]


def _of_operator(name):
    ops = ["sum"] if name == "reduce" else OPS
    if name in KEYED:
        return Route(name, ops, keyed=lambda *given: Operator(name, given[2]).keyed(*given[:2]))
    return Route(name, ops, lambda *given: Operator(name, given[3]).grouped(*given[:3]))


ROUTES = [
    *map(_of_operator, (*KEYED, *FIXED_SIZE)),
    Route("Block", OPS, keyed=_through_block),
    Route("metatensor", ["sum", "mean", "var", "std"], keyed=_through_metatensor),
    Route("distributed", OPS, keyed=_across_ranks),
    *(
        Route(f"gspmm_{message}", GRAPH_OPS, partial(_gspmm, message))
        for message in ("copy_lhs", "copy_rhs", "mul", "sub", "div")
    ),
    Route("gspmm_in_passes", GRAPH_OPS, partial(_gspmm, "mul", schedule=(16, 3))),
    *(Route(f"rspmm_{one}", GRAPH_OPS, partial(_rspmm, one)) for one in ("mul", "add", "rotate")),
    Route("generalized_rspmm", ["sum", "min", "max"], _generalized_rspmm),
    Route("hag", GRAPH_OPS, _hag),
    Route("gsddmm_backward", ["sum"], _behind_gsddmm),
]


def each_route(*ops, where=lambda route: True, quick=None):
    """Parametrise `route`, `op` and `device` by all that offer these ops.

    With `quick`, all but the routes of those names are slow tests.
    """
    return pytest.mark.parametrize(
        ("route", "op", "device"),
        [
            pytest.param(
                route,
                op,
                device,
                id=f"{route.name}-{op}-{device}",
                marks=[] if quick is None or route.name in quick else pytest.mark.slow,
            )
            for route in filter(where, ROUTES)
            for op in ops
            if op in route.ops
            for device in ("cpu", "cuda")
            if device == "cpu" or route.name != "metatensor"
        ],
        indirect=["device"],
    )
