"""The graph operators on a GPU, beside torch. Its sparse operators call cuSPARSE there."""

from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from harness.report import OURS, Target, compare
from torch import Tensor

from graph import contenders as who
from graph.workloads import Edges, large, like_fb15k237, with_features


def rspmm(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `rspmm` and all its gradients with a gather and `index_add_`."""
    for width in (64, 512):
        with device:
            load = with_features(like_fb15k237(scale), width)
        contenders = {
            OURS: who.rspmm(load, "sum", who.ALL),
            "torch": who.gather(load, "sum", who.ALL),
        }
        title = f"rspmm, width {width}, with all gradients"
        compare(title, contenders, [Target("torch", at_least=2)], seconds)


def gspmm(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `gspmm` with `torch.sparse.mm`, from narrow rows to wide ones."""
    edges = large(scale).to(device)
    for width in (4, 32, 128, 512):
        with device:
            load = with_features(edges, width)
        contenders = {OURS: who.gspmm(load, "sum"), "sparse.mm": who.sparse_mm(load, "sum")}
        title = f"gspmm: large, width {width}"
        compare(title, contenders, [Target("sparse.mm", at_least=1)], seconds)


def gsddmm(device: torch.device, scale: float, seconds: float) -> None:
    """Compare dots per edge with `sampled_addmm`, and dots and differences with indexing."""
    edges = large(scale).to(device)
    for width in (4, 32, 128):
        with device:
            load = with_features(edges, width)
        contenders = {
            OURS: who.gsddmm(load),
            "sampled_addmm": who.sampled_addmm(load),
            "indexing": who.indexed_dot(load),
        }
        compare(f"gsddmm: large, width {width}", contenders, [], seconds)
        _differences(edges, width, seconds)


def _differences(edges: Edges, width: int, seconds: float) -> None:
    graph, x = edges.graph(), torch.rand(edges.nodes, width, device=edges.src.device)
    contenders = {
        OURS: [lambda: [keyreduce.gsddmm(graph, "sub", x, x)]],
        "indexing": [lambda: [x.index_select(0, edges.src) - x.index_select(0, edges.dst)]],
    }
    compare(f"gsddmm: large, differences of width {width}", contenders, [], seconds)


def edge_softmax(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `edge_softmax` and its backward pass with the same formula in torch."""
    edges = large(scale).to(device)

    def in_torch(scores: Tensor) -> Tensor:
        index = edges.dst[:, None].expand_as(scores)
        zeros = scores.new_zeros(edges.nodes, scores.shape[1])
        greatest = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
        powers = (scores - greatest.gather(0, index)).exp()
        return powers / zeros.scatter_add(0, index, powers).gather(0, index)

    def trained(forward: Callable[[Tensor], Tensor], scores: Tensor) -> list[Tensor]:
        out = forward(scores)
        return [out.detach(), *torch.autograd.grad(out, scores, scores.detach())]

    ours = partial(keyreduce.edge_softmax, edges.graph())
    for heads in (1, 8):
        scores = torch.randn(len(edges), heads, device=device, requires_grad=True)
        contenders = {
            OURS: [partial(trained, ours, scores)],
            "torch": [partial(trained, in_torch, scores)],
        }
        compare(f"edge_softmax: large, {heads} heads, with backward", contenders, [], seconds)


SUITES = [rspmm, gspmm, gsddmm, edge_softmax]
