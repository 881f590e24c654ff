"""The time and memory of each operator, at its usual size and at ten times that."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import keyreduce
import torch
import torch.distributed as dist
from graph import contenders as graph_contenders
from graph.workloads import Edges, like_fb15k237, real, with_features
from harness.measure import Call, peak_bytes, race
from keyed import workloads
from torch import Tensor

WIDTH = 64


def _trained(forward: Callable[[Tensor], Tensor], given: Tensor) -> Call:
    leaf = given.detach().requires_grad_()

    def run() -> object:
        out = forward(leaf)
        return torch.autograd.grad(out, leaf, out.detach())

    return run


def _keyed(scale: float) -> dict[str, Call]:
    load = workloads.messages(scale)
    keys, plan = load.keys, keyreduce.Plan(load.keys, 0)
    index, groups = keys[:, 0], int(keys.max()) + 1
    offsets = torch.cat([keys.new_zeros(1), plan.counts.cumsum(0)])
    forwards: dict[str, Callable[[Tensor], Tensor]] = {
        "by_key": lambda x: keyreduce.by_key(x, keys, 0)[0],
        "by_key, std": lambda x: keyreduce.by_key(x, keys, 0, "std")[0],
        "reduce": lambda x: torch.ops.reduce.reduce(x, keys, 0)[0][0],
        "Block.reduce_by": lambda x: keyreduce.Block(x, keys, ["k"]).reduce_by("k").values,
        "distributed.by_key": lambda x: keyreduce.distributed.by_key(x, keys, 0)[0],
        "by_index": lambda x: keyreduce.by_index(x, index, groups),
        "by_offsets": lambda x: keyreduce.by_offsets(x, offsets),
        "Plan.reduce": lambda x: plan.reduce(x)[0],
    }
    return {name: _trained(forward, load.values) for name, forward in forwards.items()} | {
        "Plan.broadcast": _trained(plan.broadcast, plan.reduce(load.values)[0]),
        "Plan": partial(keyreduce.Plan, keys, 0),
    }


def _graphs(scale: float) -> dict[str, Call]:
    load = with_features(like_fb15k237(scale), WIDTH)
    graph, every = load.graph, graph_contenders.ALL
    edges = load.edges.in_order(torch.randperm(len(load.edges)))
    build = partial(keyreduce.SparseGraph.from_edge_index, torch.stack([edges.src, edges.dst]))
    return {
        "SparseGraph, prepare": lambda: build(edges.nodes, edges.type).prepare(),
        "select_edges": partial(graph.select_edges, load.weight < 0.9),
        "rspmm": graph_contenders.rspmm(load, "sum", every)[0],
        "generalized_rspmm": graph_contenders.drop_in(replace(load, edges=edges), "sum", every)[0],
        "gspmm": graph_contenders.gspmm(load, "sum", every[:2])[0],
        "gspmm, max": graph_contenders.gspmm(load, "max", every[:2])[0],
        "gsddmm, dot": _trained(partial(keyreduce.gsddmm, graph, "dot", load.upstream), load.x),
        "edge_softmax": _trained(partial(keyreduce.edge_softmax, graph), torch.rand(len(edges), 8)),
    }


def _hags(scale: float) -> dict[str, Call]:
    one, copies = real("facebook_ego"), max(round(scale), 1)
    firsts = one.nodes * torch.arange(copies)[:, None]
    src, dst = ((firsts + ids).flatten() for ids in (one.src, one.dst))
    load = with_features(Edges(one.name, copies * one.nodes, src, dst), 2 * WIDTH)
    hag = keyreduce.hag.build(load.graph)
    return {
        "hag.build": partial(keyreduce.hag.build, load.graph),
        "hag.aggregate": _trained(partial(keyreduce.hag.aggregate, hag), load.x),
    }


def tenfold(scale: float, seconds: float) -> None:
    """Print the time and peak memory of every operator at both sizes."""
    print("tenfold: with the backward pass; ms and peak MB at the usual size and at ten times that")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        for family in (_keyed, _graphs, _hags):
            small, large = family(scale), family(10 * scale)
            for name in small:
                times = race({"1": [small[name]], "10": [large[name]]}, seconds / 4)
                usual, more = (peak_bytes(calls[name]) / 1e6 for calls in (small, large))
                print(
                    f"  {name:<22}{times['1']:9.1f}{times['10']:9.1f} ms"
                    f"{times['10'] / times['1']:6.1f}x{usual:9.1f}{more:9.1f} MB",
                    flush=True,
                )
            del small, large
    finally:
        dist.destroy_process_group()
