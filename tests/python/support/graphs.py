"""Graphs for tests, and what the graph operators must return: a gather and a dense reduction."""

from typing import NamedTuple

import keyreduce
import pytest
import torch

from support import reference
from support.assertions import assert_close, assert_same
from support.inputs import offsets_of, random_values
from support.reference import widened

GRAPH_OPS = ["sum", "mean", "min", "max"]
RELATIONAL = ["mul", "add", "rotate"]
BINARY = ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"]
FORMATS = ["coo", "csr", "csc"]

each_graph_op = pytest.mark.parametrize("op", GRAPH_OPS)


class Edges(NamedTuple):
    """A graph as ordinary tensors of ids."""

    size: tuple
    src: torch.Tensor
    dst: torch.Tensor
    type: torch.Tensor
    num_types: int

    def selected(self, which):
        return self._replace(src=self.src[which], dst=self.dst[which], type=self.type[which])

    def listed_as(self, form):
        """The same edges, in an order that this format can express."""
        if form == "coo":
            return self
        return self.selected((self.src if form == "csr" else self.dst).argsort(stable=True))

    def graph(self, form="coo", id_type=torch.int64, device="cpu"):
        """Requires edges that are `listed_as(form)`."""
        ids = {
            "coo": lambda: {"src_ids": self.src, "dst_ids": self.dst},
            "csr": lambda: {"csrc_ids": offsets_of(self.src, self.size[0]), "dst_ids": self.dst},
            "csc": lambda: {"cdst_ids": offsets_of(self.dst, self.size[1]), "src_ids": self.src},
        }[form]() | {"edge_type": self.type}
        ids = {name: tensor.to(device, id_type) for name, tensor in ids.items()}
        return keyreduce.SparseGraph(self.size, **ids, num_types=self.num_types)

    def rows(self, target):
        return {"u": self.size[0], "v": self.size[1], "e": len(self.src), "type": self.num_types}[
            target
        ]

    def features(self, target, *shape, dtype=torch.float64, device="cpu"):
        """Random rows, away from 0 so that they can divide, that require a gradient."""
        values = random_values(self.rows(target), *shape)
        return (values + values.sign() / 2).to(device, dtype).requires_grad_()


def random_edges(sources=5, destinations=4, count=12, num_types=3):
    src, dst, types = (torch.randint(n, (count,)) for n in (sources, destinations, num_types))
    return Edges((sources, destinations), src, dst, types, num_types)


def edges_of(size, src, dst, types=None):
    types = [0] * len(src) if types is None else types
    ids = (torch.tensor(part, dtype=torch.int64) for part in (src, dst, types))
    return Edges(size, *ids, max(types, default=0) + 1)


def _hub(end):
    edges = random_edges(30, 30, 700)
    return edges._replace(**{end: torch.where(torch.rand(700) < 0.9, 17, getattr(edges, end))})


KINDS = {
    "bipartite": lambda: random_edges(9, 6, 40),
    "no_edges": lambda: random_edges(3, 4, 0),
    "no_nodes": lambda: edges_of((0, 0), [], []),
    "isolated_nodes": lambda: random_edges(40, 40, 9, 20),
    "duplicates": lambda: random_edges(2, 2, 30, 2),
    "self_loops": lambda: edges_of((4, 4), [3, 0, 2, 1, 1], [3, 0, 2, 1, 1]),
    "hub_destination": lambda: _hub("dst"),
    "hub_source": lambda: _hub("src"),
}


def _aligned(a, b):
    """Both with the same number of dimensions behind their rows."""
    dims = max(a.dim(), b.dim())
    return (x.reshape(len(x), *[1] * (dims - x.dim()), *x.shape[1:]) for x in (a, b))


def _rotate(a, b):
    (a_real, a_imag), (b_real, b_imag) = a.chunk(2, -1), b.chunk(2, -1)
    return torch.cat([a_real * b_real - a_imag * b_imag, a_real * b_imag + a_imag * b_real], -1)


def _combined(message, lhs, rhs):
    if message.startswith("copy"):
        return lhs if message == "copy_lhs" else rhs
    special = {"rotate": _rotate, "dot": lambda a, b: (a * b).sum(-1, keepdim=True)}
    return (special.get(message) or getattr(torch, message))(*_aligned(lhs, rhs))


def _at_edges(edges, tensor, target):
    if tensor is None:
        return None
    ids = {"u": edges.src, "v": edges.dst, "type": edges.type, "e": slice(None)}[target]
    return widened(tensor)[ids]


def _per_destination(edges, messages, op):
    # The sum of no rows is 0, and keeps the result tied to the inputs even without edges.
    return reference.by_index(messages, edges.dst, edges.size[1], op) + messages[:0].sum(0)


def rspmm(edges, relation, input, weight=None, message="mul", op="sum"):
    messages = _combined(message, _at_edges(edges, input, "u"), _at_edges(edges, relation, "type"))
    if weight is not None:
        messages = _combined("mul", messages, widened(weight))
    return _per_destination(edges, messages, op)


def gsddmm(edges, message, lhs, rhs, lhs_target="u", rhs_target="v"):
    return _combined(message, _at_edges(edges, lhs, lhs_target), _at_edges(edges, rhs, rhs_target))


def gspmm(edges, message, op, node_data, edge_data):
    return _per_destination(edges, gsddmm(edges, message, node_data, edge_data, "u", "e"), op)


def edge_softmax(edges, scores):
    powers = widened(scores).exp()
    return powers / _per_destination(edges, powers, "sum")[edges.dst]


def assert_close_with_gradients(actual, expected, inputs):
    """Compare two results, and what each sends back to `inputs` for one upstream gradient."""
    assert_close(actual, expected)
    assert actual.is_contiguous()
    upstream = random_values(*actual.shape).to(actual)
    got = torch.autograd.grad(actual, inputs, upstream, materialize_grads=True)
    wanted = torch.autograd.grad(expected, inputs, widened(upstream), materialize_grads=True)
    for tensor, mine, theirs in zip(inputs, got, wanted, strict=True):
        assert mine.dtype == tensor.dtype
        # The expected gradient was rounded to that type too, perhaps the other way.
        eps = torch.finfo(tensor.dtype).eps
        scale = max(1, theirs.abs().max().item()) if theirs.numel() else 1
        torch.testing.assert_close(mine, theirs, rtol=2 * eps, atol=scale * min(64 * eps, 1e-4))


def _damaged(tensor):
    """What a careless edit can make of one tensor of a stored graph or HAG."""
    yield from (tensor[1:], tensor[None], tensor.float(), tensor.new_empty(0, 2, 1))
    yield torch.tensor([0, 1])
    if tensor.numel():
        for value in (-1, 13, torch.iinfo(tensor.dtype).max, torch.iinfo(tensor.dtype).min):
            yield tensor.index_fill(0, torch.tensor([len(tensor) // 2]), value)


def assert_damage_is_refused_or_harmless(run, whole):
    expected, refused = run(whole), 0
    for position, tensor in enumerate(whole):
        for damaged in _damaged(tensor):
            try:
                assert_same(run([*whole[:position], damaged, *whole[position + 1 :]]), expected)
            except (ValueError, IndexError):
                refused += 1
    assert refused > 100


def two_loops(device="cpu"):
    """Give a graph with two edges from node 0 to node 0, of types 0 and 1."""
    zeros = torch.zeros(2, dtype=torch.int64, device=device)
    return keyreduce.SparseGraph((1, 1), zeros, zeros, edge_type=torch.arange(2, device=device))
