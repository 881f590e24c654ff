"""Reductions of single numbers, beside the one line of torch that a user would write instead."""

from collections.abc import Callable, Mapping, Sequence

import keyreduce
import torch
from harness.measure import Reducer
from harness.report import OURS, Target, compare
from torch import Tensor

_Line = Callable[[], Tensor]


def _repeated(line: _Line, calls: int, leaf: Tensor | None) -> Reducer:
    """Run `line` that many times, with its backward pass if there is a `leaf`."""
    upstream = torch.linspace(0, 1, line().numel()).view_as(line())

    def forward() -> list[Tensor]:
        for _ in range(calls - 1):
            line()
        return [line()]

    def with_backward() -> list[Tensor]:
        assert leaf is not None
        for _ in range(calls):
            out = line()
            gradients = torch.autograd.grad(out, leaf, upstream)
        return [out, *gradients]

    return forward if leaf is None else with_backward


def _compare(
    title: str,
    lines: Mapping[str, Sequence[_Line]],
    calls: int,
    seconds: float,
    at_least: float | None = 1,
    leaf: Tensor | None = None,
) -> None:
    contenders = {name: [_repeated(one, calls, leaf) for one in own] for name, own in lines.items()}
    targets = [Target("torch", at_least=at_least)]
    compare(f"{title}, {calls} calls", contenders, targets, seconds / 4)


def _torch_lines(x: Tensor, index: Tensor, groups: int) -> list[_Line]:
    return [
        lambda: torch.zeros(groups).scatter_add_(0, index, x),
        lambda: torch.zeros(groups).index_add_(0, index, x),
    ]


def _by_index(rows: int, groups: int, seconds: float, backward: bool = False) -> None:
    x, index = torch.randn(rows, requires_grad=backward), torch.randint(groups, (rows,))
    lines = {
        OURS: [lambda: keyreduce.by_index(x, index, groups)],
        "torch": _torch_lines(x, index, groups),
    }
    title = f"by_index, {rows} scalars into {groups} groups{', with backward' * backward}"
    # A call of a few microseconds has no target.
    calls, at_least = (1000, None) if rows + groups < 20_000 else (10, 1)
    _compare(title, lines, calls, seconds, at_least, x if backward else None)


def _through_plan(rows: int, groups: int, seconds: float, backward: bool) -> None:
    x, index = torch.randn(rows, requires_grad=backward), torch.randperm(rows) % groups
    plan = keyreduce.Plan(index, 0)
    lines = {OURS: [lambda: plan.reduce(x)[0]], "torch": _torch_lines(x, index, groups)}
    title = f"a plan, {rows} scalars into {groups} groups{', with backward' * backward}"
    _compare(title, lines, 10, seconds, leaf=x if backward else None)


def scalars(scale: float, seconds: float) -> None:
    """Time unsorted scalars beside the faster of `scatter_add_` and `index_add_`."""
    million = round(1_000_000 * scale)
    for backward in (False, True):
        _by_index(million, million // 100, seconds, backward)
        _through_plan(million, million // 100, seconds, backward)
    _by_index(million, million // 10, seconds)
    for rows in (million, million // 10, million // 1000):
        _by_index(rows, million, seconds)


def small_calls(scale: float, seconds: float) -> None:
    """Time calls so small that their fixed cost counts."""
    for rows in (100, 3000):
        _by_index(round(rows * scale), max(round(rows * scale) // 10, 1), seconds)
    _by_index(round(100 * scale), 10_000, seconds)
    _by_index(round(3000 * scale), 10_000, seconds)


def one_group(scale: float, seconds: float) -> None:
    """Time one long group of scalars beside `sum` and `std`."""
    x = torch.rand(round(1_000_000 * scale))
    offsets = torch.tensor([0, len(x)])
    sums: dict[str, list[_Line]] = {
        OURS: [lambda: keyreduce.by_offsets(x, offsets)],
        "torch": [x.sum],
    }
    _compare(f"by_offsets, the sum of {len(x)} scalars", sums, 10, seconds, 0.8)
    deviations = {
        OURS: [lambda: keyreduce.by_offsets(x, offsets, "std")],
        "torch": [lambda: x.std(correction=0)],
    }
    _compare(f"by_offsets, the std of {len(x)} scalars", deviations, 10, seconds, 0.8)


SUITES = [scalars, small_calls, one_group]
