"""The tables of contracts/test_contracts.py: a row for each public operator and stored object."""

from functools import cached_property

import keyreduce
import torch
from keyreduce import Block, Gradient, Plan, SparseGraph, equivariant, scatter

from support.scatter_calls import FUNCTIONS


class Structure:
    """The integer arguments of the operators, each made from `index` when it is first used.

    `index` holds a number below 3 for each row. The graph has an edge from each row to its number.
    """

    def __init__(self, index):
        self.index, self.rows = index, index.shape[0]
        self.edges = torch.stack([torch.arange(self.rows), index])
        self.gradient_keys = self.edges.T
        self.offsets = (index[None] < torch.arange(4)[:, None]).sum(1)

    @cached_property
    def plan(self):
        return Plan(self.index, 0, [self.gradient_keys])

    @cached_property
    def graph(self):
        return SparseGraph.from_edge_index(self.edges, self.rows, self.index.flip(0), self.rows)

    @cached_property
    def bipartite(self):
        return SparseGraph((self.rows, self.rows + 1), *self.edges.unbind())

    # A trace cannot build a HAG, so this one is the same for every index: a full graph of 6 nodes.
    hag = keyreduce.hag.build(
        SparseGraph.from_edge_index(torch.ones(6, 6).nonzero().T, 6), always=True
    )


def _by_key(s, x, w, op, dtype=None):
    values, _, gradients, _ = keyreduce.by_key(x, s.index, 0, op, [w], [s.gradient_keys], dtype)
    return values, gradients[0]


def _reduce(s, x, w):
    blocks = torch.ops.reduce.reduce(x, s.index, 0, w, s.gradient_keys, x * w, s.gradient_keys)
    return tuple(values for values, _ in blocks)


def _block(s, x, w):
    block = Block(x, s.index, ["system"], {"positions": Gradient(w, s.gradient_keys)})
    reduced = block.reduce_by("system", "mean")
    return reduced.values, reduced.gradients["positions"].values


def _product(index):
    """Return a product whose rows all have 4 columns, with coefficients that depend on `index`."""
    coefficients = [(index[:4] + 1.0).view(2, 1, 2), (index[:4] - 3.0).view(2, 2, 1)]
    blocks = [(2, 2)], [1, 2, 1], [(2, 2), (2, 1)]
    return equivariant.TensorProduct(*blocks, [(0, 0, 0), (0, 1, 1)], coefficients)


def _polynomial(index):
    return equivariant.Polynomial([(index[:4] + 1.0).view(1, 2, 2, 1), torch.ones(1, 2, 1)])


def _radial_table(index):
    return equivariant.RadialTable.fit(lambda r: (r[:, None] + index[:4]).sin(), 0, 1, 1e-2)


# A trace cannot build these, so the operators get the same ones for every index.
_PRODUCT, _POLYNOMIAL, _TABLE = (
    make(torch.arange(4)) for make in (_product, _polynomial, _radial_table)
)


def _on_loops(function, product, x, *rest):
    """Call a convolution on the graph that has an edge from each row of `x` to itself."""
    graph = SparseGraph.from_edge_index(torch.arange(len(x)).expand(2, -1), len(x))
    return function(graph, product, x, x.cos(), *rest)


def _contract(polynomial, x, w, species):
    return equivariant.contract(polynomial, x.unflatten(1, (2, 2)), w.unflatten(1, (2, 2)), species)


def _scatter(name):
    """Return the row of a function of keyreduce.scatter. A min or max gives only its values."""

    def row(s, x, w):
        function, src = getattr(scatter, name), x * w
        if name.startswith("scatter"):
            result = function(src.T, s.index, dim_size=s.rows)
        elif name.endswith("csr"):
            result = function(src[:3] if name == "gather_csr" else src, s.offsets)
        else:
            result = function(src, s.index)
        return result[0] if isinstance(result, tuple) else result

    return row


# Each row takes a `Structure` and two float32 matrices `[rows, 4]`. It returns a tensor or a tuple
# of them, exactly as the operator gave them. A name is the operator's, with a variant after a dash.
OPERATORS = {
    "reduce": _reduce,
    "by_key-sum": lambda s, x, w: _by_key(s, x, w, "sum"),
    "by_key-max": lambda s, x, w: _by_key(s, x, w, "max"),
    "by_key-float64": lambda s, x, w: _by_key(s, x, w, "sum", torch.float64),
    "by_index-max": lambda s, x, w: keyreduce.by_index(x * w, s.index, s.rows, "max"),
    "by_index-float64": lambda s, x, w: keyreduce.by_index(
        x * w, s.index, s.rows, "mean", dtype=torch.float64
    ),
    "by_offsets": lambda s, x, w: keyreduce.by_offsets(x * w, s.offsets, "var"),
    "Plan.reduce": lambda s, x, w: s.plan.reduce(x, "std", [w])[1][0],
    "Plan.broadcast": lambda s, x, w: s.plan.broadcast((x * w)[:3]),
    "by_key-logsumexp": lambda s, x, w: _by_key(s, x, w, "logsumexp"),
    "by_key-prod": lambda s, x, w: _by_key(s, x, w, "prod"),
    "by_index-argmax": lambda s, x, w: (x * w).gather(
        0, keyreduce.by_index(x, s.index, 3, "argmax").clamp_min(0)
    ),
    "Plan.reduce_many": lambda s, x, w: tuple(
        Plan.from_index(s.index, s.rows).reduce_many(x * w, ["mean", "std", "min", "max"], 2)
    ),
    "Plan.softmax": lambda s, x, w: Plan.from_offsets(s.offsets).softmax(x * w, log=True),
    "SparseGraph.reverse": lambda s, x, w: keyreduce.gspmm(
        s.graph.reverse(), "mul", "sum", x * s.graph.in_degrees()[:, None], w
    ),
    "Block.reduce_by": _block,
    "rspmm-mean": lambda s, x, w: keyreduce.rspmm(s.graph, w.cos(), x, w[:, 0], "mul", "mean"),
    "rspmm-rotate": lambda s, x, w: keyreduce.rspmm(s.graph, w, x, None, "rotate", "min"),
    "generalized_rspmm": lambda s, x, w: keyreduce.generalized_rspmm(
        s.edges.flip(0), s.index, w[:, 0], w.cos(), x
    ),
    "gspmm-sum": lambda s, x, w: keyreduce.gspmm(s.graph, "mul", "sum", x, w[:, 0]),
    "gspmm-max": lambda s, x, w: keyreduce.gspmm(s.bipartite, "add", "max", x, w),
    "gsddmm-dot": lambda s, x, w: keyreduce.gsddmm(s.graph, "dot", x, w),
    "gsddmm-sub": lambda s, x, w: keyreduce.gsddmm(s.graph, "sub", x, w[:, :1], "u", "e"),
    "edge_softmax": lambda s, x, w: keyreduce.edge_softmax(s.graph, x * w),
    "hag.aggregate-sum": lambda s, x, w: keyreduce.hag.aggregate(s.hag, (x * w)[:6]),
    "hag.aggregate-max": lambda s, x, w: keyreduce.hag.aggregate(s.hag, (x * w)[:6], "max"),
    "equivariant.convolve": lambda s, x, w: equivariant.convolve(
        s.bipartite, _PRODUCT, x, w, x * w
    ),
    "equivariant.convolve-per_type": lambda s, x, w: equivariant.convolve(
        s.graph, _PRODUCT, x, w, x * w, True
    ),
    "equivariant.convolve_radial": lambda s, x, w: equivariant.convolve_radial(
        s.graph, _PRODUCT, x, w, w[:, 0].sigmoid(), _TABLE
    ),
    "equivariant.contract": lambda s, x, w: _contract(_POLYNOMIAL, x, w, s.index),
    **{f"scatter.{name}": _scatter(name) for name in FUNCTIONS},
}

# Each row makes an object from an index as above, applies it to a matrix `[rows, 4]`, and gives
# the tensors that all its accessors return, if it has any.
STORED = {
    "Plan": (
        lambda index: Structure(index).plan,
        lambda plan, x: plan.broadcast(plan.reduce(x, "max")[0] * plan.reduce(x, "var", [x])[1][0]),
        lambda plan: [plan.keys, *plan.gradient_keys, plan.counts, plan.inverse],
    ),
    "SparseGraph": (
        lambda index: Structure(index).graph.prepare(),
        lambda graph, x: keyreduce.rspmm(graph, x.cos(), x, x[:, 0]),
        lambda graph: [
            *graph.coo(),
            *graph.csr(),
            *graph.csc(),
            graph.edge_type,
            graph.in_degrees(),
            graph.out_degrees(),
        ],
    ),
    "hag.Hag": (
        lambda index: keyreduce.hag.build(Structure(index).graph, always=True),
        lambda hag, x: keyreduce.hag.aggregate(hag, x) + keyreduce.hag.aggregate(hag, x, "max"),
        lambda hag: [*hag.graph.coo(), *hag.graph.csr(), *hag.graph.csc(), hag.graph.edge_type],
    ),
    "equivariant.TensorProduct": (
        _product,
        lambda product, x: _on_loops(equivariant.convolve, product, x, x.sin()),
        None,
    ),
    "equivariant.Polynomial": (
        _polynomial,
        lambda polynomial, x: _contract(polynomial, x, x.cos(), torch.arange(len(x)) % 3),
        None,
    ),
    "equivariant.RadialTable": (
        _radial_table,
        lambda table, x: _on_loops(
            equivariant.convolve_radial, _PRODUCT, x, x[:, 0].sigmoid(), table
        ),
        None,
    ),
}
