"""Turns a differentiable function into the passes that are timed, eager or compiled."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from harness.measure import Reducer
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

Function = Callable[..., Tensor]
Pass = Callable[..., list[Tensor]]


def forward(function: Function) -> Pass:
    """Return the pass that gives the result alone."""
    return lambda _upstream, *inputs: [function(*inputs)]


def gradients(function: Function) -> Pass:
    """Return the pass that gives the result, and then the gradient of each input."""

    def run(upstream: Tensor, *inputs: Tensor) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        out = function(*leaves)
        return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]

    return run


def second_derivatives(function: Function) -> Pass:
    """Return a pass as in training on forces: it differentiates all first derivatives again."""

    def run(upstream: Tensor, *inputs: Tensor) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in (upstream, *inputs)]
        out = function(*leaves[1:])
        first = torch.autograd.grad(out, leaves[1:], leaves[0], create_graph=True)
        return list(torch.autograd.grad([out, *first], leaves, [upstream, *inputs]))

    return run


def compiled(run: Pass, inputs: Sequence[Tensor]) -> Reducer:
    """Trace a whole pass with `make_fx`, and compile it with Inductor for exactly these sizes."""
    with torch.jit.optimized_execution(False):
        traced = make_fx(run, _error_on_data_dependent_ops=False)(*inputs)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    program = torch.no_grad()(torch.compile(traced, dynamic=False, fullgraph=True))
    return partial(program, *inputs)
