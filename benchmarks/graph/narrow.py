"""Narrow rows, odd widths and many heads, where the cost of an edge is not hidden by its row."""

from collections.abc import Callable, Iterator
from functools import partial

import keyreduce
import torch
from harness.measure import Reducer, race
from harness.report import OURS, Target, compare, verdict
from torch import Tensor

from graph import contenders as who
from graph.workloads import Edges, large, like_fb15k237, molecule, real_and, with_features

_PEER = "MKL or bag"


def _repeated(call: Reducer, edges: Edges) -> Reducer:
    """Repeat a call on a small graph, so that reading the clock does not count."""
    calls = max(1, 200_000 // len(edges))

    def run() -> list[Tensor]:
        for _ in range(calls - 1):
            call()
        return call()

    return run


def narrow(scale: float, seconds: float) -> None:
    """Time the weighted sum beside the fastest of `sparse.mm` and `embedding_bag`."""
    for edges in (molecule(scale), *real_and(large(scale), "cora", "pubmed")):
        for width in (7, 16, 20, 32, 64, 100, 256):
            load = with_features(edges, width)
            lines = {
                OURS: who.gspmm(load, "sum"),
                _PEER: [*who.sparse_mm(load, "sum"), *who.embedding_bag(load)],
            }
            compare(
                f"narrow: {edges.name}, width {width}, {max(1, 200_000 // len(edges))} calls",
                {name: [_repeated(call, edges) for call in own] for name, own in lines.items()},
                [Target(_PEER, at_least=1)],
                seconds / 8,
            )


def odd_widths(scale: float, seconds: float) -> None:
    """Time the weighted sum at widths just above a multiple of 16, beside the next multiple."""
    for edges in (molecule(scale), like_fb15k237(scale), large(scale)):
        for width in (17, 33, 65, 100, 129):
            multiple = -(-width // 16) * 16
            calls = (who.gspmm(with_features(edges, one), "sum")[0] for one in (width, multiple))
            odd, even = race(
                {str(i): [_repeated(call, edges)] for i, call in enumerate(calls)}, seconds / 8
            ).values()
            print(
                f"odd-widths: {edges.name}, width {width} takes {odd / even:.2f}x the time of "
                f"{multiple}; target <= 1x: {verdict(odd <= even)}",
                flush=True,
            )


def _trained(forward: Callable[..., Tensor], *inputs: Tensor) -> list[Reducer]:
    leaves = [one.requires_grad_() for one in inputs]
    upstream = torch.rand_like(forward(*leaves))
    return [lambda: list(torch.autograd.grad(forward(*leaves), leaves, upstream))]


def _attention(edges: Edges, heads: int, width: int) -> Iterator[list[Reducer]]:
    """Yield the weighted sum and the dot of that many heads, each with all its gradients."""
    graph, rows = edges.graph(), (edges.nodes, heads, width)
    weighted = partial(keyreduce.gspmm, graph, "mul", "sum")
    yield _trained(weighted, torch.rand(rows), torch.rand(len(edges), heads, 1))
    yield _trained(partial(keyreduce.gsddmm, graph, "dot"), torch.rand(rows), torch.rand(rows))


def heads(scale: float, seconds: float) -> None:
    """Time several heads beside one head of the same total width, with the backward pass."""
    for edges in (molecule(scale), like_fb15k237(scale)):
        for count, width in ((8, 8), (4, 16), (16, 4), (6, 10), (8, 16)):
            pairs = zip(
                _attention(edges, count, width), _attention(edges, 1, count * width), strict=True
            )
            for name, (several, one) in zip(("gspmm", "dot"), pairs, strict=True):
                many, single = race({"several": several, "one": one}, seconds / 8).values()
                target = f"; target <= 1.5x: {verdict(many <= 1.5 * single)}"
                print(
                    f"heads: {edges.name}, {name}, {count} heads of {width}: {many:.3f} ms, "
                    f"{many / single:.2f}x one head{target}",
                    flush=True,
                )


SUITES = [narrow, odd_widths, heads]
