"""Graph calls with little to compute: small graphs, few edges, and graphs that are used once."""

from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from harness.measure import Reducer
from harness.report import OURS, Target, compare
from torch import Tensor

from graph import contenders as who
from graph.workloads import Edges, like_fb15k237, real, with_features

GATHER, REBUILD = "gather", "rebuild"


def _repeated(calls: int, variants: list[Reducer]) -> list[Reducer]:
    """Make each variant run that many times, which is long enough for the clock."""

    def run(variant: Reducer) -> list[Tensor]:
        for _ in range(calls - 1):
            variant()
        return variant()

    return [partial(run, variant) for variant in variants]


def _random(nodes: int, edges: int) -> Edges:
    return Edges("random", nodes, *torch.randint(nodes, (2, edges)))


def graph_calls(scale: float, seconds: float) -> None:
    """Time a weighted sum at width 7, on graphs so small that the fixed cost of a call counts."""
    small = (_random(nodes, 4 * nodes).sorted() for nodes in (10, 300))
    for edges in (*small, real("cora")):
        load = with_features(edges, 7)
        contenders = {
            OURS: who.gspmm(load, "sum"),
            "sparse.mm": who.sparse_mm(load, "sum"),
            "embedding_bag": who.embedding_bag(load),
        }
        compare(
            f"graph-calls: {edges.name}, {len(edges)} edges, width 7, 100 calls",
            {name: _repeated(100, variants) for name, variants in contenders.items()},
            [],
            seconds / 4,
        )


def _sum_of_neighbours(edges: Edges) -> dict[str, list[Reducer]]:
    index, x = torch.stack([edges.src, edges.dst]), torch.rand(edges.nodes, 64)
    src, dst = index
    by_column = dst[:, None].expand(-1, 64)

    def ours() -> list[Tensor]:
        graph = keyreduce.SparseGraph.from_edge_index(index, edges.nodes)
        return [keyreduce.gspmm(graph, "copy_lhs", "sum", x)]

    return {
        OURS: [ours],
        GATHER: [
            lambda: [torch.zeros_like(x).index_add_(0, dst, x.index_select(0, src))],
            lambda: [torch.zeros_like(x).scatter_add_(0, by_column, x.index_select(0, src))],
        ],
    }


def used_once(scale: float, seconds: float) -> None:
    """Time building a graph from shuffled edges and one `gspmm`, beside a gather and a scatter."""
    for count, degree in ((500, 2), (500, 20), (1000, 4), (2000, 4), (20_000, 10), (200_000, 10)):
        edges = _random(max(round(count * scale) // degree, 1), round(count * scale))
        calls = max(20_000 // count, 1)
        compare(
            f"used-once: {edges.nodes} nodes, {len(edges)} edges, width 64, {calls} calls",
            {name: _repeated(calls, own) for name, own in _sum_of_neighbours(edges).items()},
            [Target(GATHER, at_least=1)] if count > 2000 else [],
            seconds / 4,
        )


def _dots(edges: Edges, width: int, backward: bool) -> dict[str, list[Reducer]]:
    graph = keyreduce.SparseGraph((edges.nodes, edges.nodes), edges.src, edges.dst)
    x, y = (torch.rand(edges.nodes, width, requires_grad=backward) for _ in range(2))

    def run(forward: Callable[[], Tensor]) -> list[Tensor]:
        out = forward()
        return [out, *torch.autograd.grad(out, [x, y], out.detach())] if backward else [out]

    def gathered() -> Tensor:
        return (x.index_select(0, edges.src) * y.index_select(0, edges.dst)).sum(1, keepdim=True)

    return {
        OURS: [partial(run, partial(keyreduce.gsddmm, graph, "dot", x, y))],
        GATHER: [partial(run, gathered)],
    }


def few_edges(scale: float, seconds: float) -> None:
    """Time a dot on few edges among many nodes, beside gathering the rows of both ends."""
    nodes = round(1_000_000 * scale)
    cases = [(10_000, 16, False), (10_000, 3, False), (10_000, 64, False), (1000, 16, False)]
    for count, width, backward in (*cases, (100_000, 16, False), (10_000, 16, True)):
        compare(
            f"few-edges: {nodes} nodes, {count} edges, width {width}{', with backward' * backward}",
            _dots(_random(nodes, count), width, backward),
            [] if backward else [Target(GATHER, at_least=1)],
            seconds / 4,
        )


def _subgraphs(edges: Edges, share: float) -> dict[str, list[Reducer]]:
    assert edges.type is not None
    columns, size = (edges.src, edges.dst, edges.type), (edges.nodes, edges.nodes)
    mask = torch.rand(len(edges)) < share

    def build(src: Tensor, dst: Tensor, types: Tensor) -> keyreduce.SparseGraph:
        return keyreduce.SparseGraph(size, src, dst, edge_type=types, num_types=edges.num_types)

    def rebuild() -> keyreduce.SparseGraph:
        kept = mask.nonzero().squeeze(1)
        return build(*(column.index_select(0, kept) for column in columns))

    graph = build(*columns).prepare()
    return {
        OURS: [lambda: [graph.select_edges(mask).prepare().in_degrees()]],
        REBUILD: [lambda: [rebuild().prepare().in_degrees()]],
    }


def select(scale: float, seconds: float) -> None:
    """Time `select_edges` beside building the smaller graph anew, both with `prepare`."""
    for factor, share in ((0.1, 0.9), (1, 0.9), (1, 0.5), (4, 0.9)):
        edges = like_fb15k237(factor * scale)
        compare(
            f"select: {share:.0%} of {len(edges)} shuffled edges with types",
            _subgraphs(edges.in_order(torch.randperm(len(edges))), share),
            [Target(REBUILD, at_least=2)],
            seconds / 4,
        )


SUITES = [graph_calls, used_once, few_edges, select]
