"""Several ops in one call, and the ops that are folds, on unsorted messages with a plan."""

from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from harness.measure import Reducer, race
from harness.report import OURS, Target, compare
from torch import Tensor

from keyed import workloads

PNA = ["mean", "std", "min", "max"]


def _trained(forward: Callable[[Tensor], list[Tensor]], given: Tensor) -> Reducer:
    leaf = given.detach().requires_grad_()
    upstream = [torch.ones_like(result) for result in forward(given)]
    return lambda: list(torch.autograd.grad(forward(leaf), leaf, upstream))


def reduce_many(scale: float, seconds: float) -> None:
    """Compare `reduce_many` of PNA's four ops with four calls of `reduce`."""
    load = workloads.messages(scale)
    plan = keyreduce.Plan(load.keys, 0)
    forwards: dict[str, Callable[[Tensor], list[Tensor]]] = {
        OURS: lambda x: plan.reduce_many(x, PNA),
        "four calls": lambda x: [plan.reduce(x, op)[0] for op in PNA],
    }
    for width in (64, 16):
        values = load.values[:, :width].contiguous()
        for title, prepare in (("forward", partial), ("with backward", _trained)):
            compare(
                f"reduce_many: width {width}, {title}",
                {name: [prepare(forward, values)] for name, forward in forwards.items()},
                [Target("four calls", at_least=2)],
                seconds / 2,
            )


def every_op(scale: float, seconds: float) -> None:
    """Compare each op with the sum."""
    load = workloads.messages(scale)
    plan = keyreduce.Plan(load.keys, 0)
    ops = ["sum", "std", "max", "logsumexp", "prod", "argmax"]
    forwards = {op: partial(plan.reduce_many, ops=[op]) for op in ops}
    forward = race({op: [partial(forwards[op], load.values)] for op in ops}, seconds / 2)
    trained = race({op: [_trained(forwards[op], load.values)] for op in ops[:-1]}, seconds / 2)
    print("every_op: messages with a plan; ms and multiple of the sum, forward and with backward")
    for op in ops:
        cells = (
            f"{times[op]:9.1f}{times[op] / times['sum']:6.2f}x"
            for times in (forward, trained)
            if op in times
        )
        print(f"  {op:<12}{''.join(cells)}", flush=True)


SUITES = [reduce_many, every_op]
