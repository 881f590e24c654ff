"""`edge_softmax` with its backward pass, beside the same formula in torch."""

from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from harness.measure import Reducer
from harness.report import OURS, Target, compare
from torch import Tensor

from graph.workloads import like_fb15k237


def _in_torch(dst: Tensor, nodes: int, expands: bool, scores: Tensor) -> Tensor:
    """Take the softmax with `gather` and `scatter_add`, or with `index_select` and `index_add`."""
    index = dst.view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
    zeros = scores.new_zeros(nodes, *scores.shape[1:])
    greatest = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    if expands:
        powers = (scores - greatest.gather(0, index)).exp()
        return powers / zeros.scatter_add(0, index, powers).gather(0, index)
    powers = (scores - greatest.index_select(0, dst)).exp()
    return powers / zeros.index_add(0, dst, powers).index_select(0, dst)


def _trained(forward: Callable[[Tensor], Tensor], scores: Tensor, upstream: Tensor) -> Reducer:
    def run() -> list[Tensor]:
        out = forward(scores)
        return [out.detach(), *torch.autograd.grad(out, scores, upstream)]

    return run


def edge_softmax(scale: float, seconds: float) -> None:
    """Time 1 to 8 heads, on edges that are sorted by destination and on shuffled ones."""
    by_destination = like_fb15k237(scale)
    shuffled = by_destination.in_order(torch.randperm(len(by_destination)))
    for order, edges in (("sorted", by_destination), ("shuffled", shuffled)):
        graph = keyreduce.SparseGraph((edges.nodes, edges.nodes), edges.src, edges.dst).prepare()
        for heads in (1, 2, 3, 4, 6, 8):
            # torch is fastest with a vector for a single head.
            scores, upstream = torch.randn(2, len(edges), heads).squeeze(2).unbind()
            trained = partial(_trained, scores=scores.requires_grad_(), upstream=upstream)
            peers = (partial(_in_torch, edges.dst, edges.nodes, flag) for flag in (False, True))
            compare(
                f"edge_softmax: {order} edges, {heads} heads, with backward",
                {
                    OURS: [trained(partial(keyreduce.edge_softmax, graph))],
                    "torch": [trained(peer) for peer in peers],
                },
                [Target("torch", at_least=4)],
                seconds / 4,
                memory=True,
            )
