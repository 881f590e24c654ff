"""For each op: the partial results of one rank, and how those of all ranks merge.

Partial results are the rows of a second block, whose plan has one row per rank and local group.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._plan import Plan

Reduced = tuple[Tensor, list[Tensor]]


class Partial(NamedTuple):
    """Tensors with a row per group: some for the values, and some for each gradient block."""

    values: list[Tensor]
    gradients: list[list[Tensor]]


class Merger:
    """The second block: its plan, the rows behind each partial result, and its gradient keys."""

    def __init__(self, plan: Plan, counts: Tensor, tables: list[Tensor]) -> None:
        self.plan, self._counts, self._tables = plan, counts, tables

    def counts(self, like: Tensor) -> Tensor:
        """Give the rows behind each partial result, to be broadcast against `like`."""
        return self._counts.to(like).view(-1, *[1] * (like.dim() - 1))

    def total(self, rows: Tensor) -> Tensor:
        """Give each row the sum over its group."""
        return self.plan.broadcast(self.plan.reduce(rows)[0])

    def at_gradient(self, rows: Tensor, table: int, gradient: Tensor) -> Tensor:
        """Give the row that each row of a gradient block belongs to, to be broadcast against it."""
        picked = rows.index_select(0, self._tables[table][:, 0].to(rows.device))
        return picked.view(len(picked), *[1] * (gradient.dim() - rows.dim()), *rows.shape[1:])


def _split_sum(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    sums, blocks = plan.reduce(values, "sum", gradients)
    return Partial([sums], [[block] for block in blocks])


def _merge_sum(merger: Merger, op: str, partial: Partial) -> Reduced:
    (sums,), blocks = partial.values, [block for (block,) in partial.gradients]
    if op == "sum":
        return merger.plan.reduce(sums, "sum", blocks)
    counts = merger.counts(sums)
    rows = merger.total(counts)
    shares = [block / merger.at_gradient(rows, i, block) for i, block in enumerate(blocks)]
    totals, gradients = merger.plan.reduce(sums, "sum", shares)
    return totals / merger.plan.reduce(counts)[0], gradients


def _split_variance(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    # A mean travels in two parts, so that its rounding cannot swamp a small variance.
    pivots = plan.reduce(values.detach(), "mean")[0]
    rests, sums = plan.reduce(values - plan.broadcast(pivots), "mean", gradients)
    variances, slopes = plan.reduce(values, "var", gradients)
    return Partial(
        [pivots, rests, variances], [list(pair) for pair in zip(sums, slopes, strict=True)]
    )


def _merge_variance(merger: Merger, op: str, partial: Partial) -> Reduced:
    """By the law of total variance."""
    plan, (pivots, rests, variances) = merger.plan, partial.values
    pivots, counts = pivots.detach(), merger.counts(pivots)
    rows = merger.total(counts)
    means = (pivots - plan.broadcast(plan.reduce(pivots, "max")[0])) + rests
    offsets = means - merger.total(counts * means) / rows
    shares = counts / rows
    parts = shares * (variances + offsets.square())
    if op == "std":
        totals = merger.total(parts)
        shares = (shares / (2 * totals.masked_fill(totals == 0, 1).sqrt())).masked_fill(
            totals == 0, 0
        )
    blocks = [
        merger.at_gradient(shares, i, mean)
        * (slope + 2 * merger.at_gradient(offsets, i, mean) * mean)
        for i, (mean, slope) in enumerate(partial.gradients)
    ]
    result, gradients = plan.reduce(parts, "sum", blocks)
    if op == "std":
        result = result.masked_fill(result == 0, 1).sqrt().masked_fill(result == 0, 0)
    return result, gradients


def _wins(plan: Plan, rows: Tensor, best: Tensor) -> Tensor:
    return (rows == plan.broadcast(best.detach())) | rows.isnan()


def _split_extreme(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    best, blocks = plan.reduce(values, op, gradients)
    if not best.is_floating_point():
        return Partial([best], [])
    ties = plan.reduce(_wins(plan, values, best).to(best))[0]
    return Partial([best, ties], [[block] for block in blocks])


class _ValuedAs(torch.autograd.Function):
    """The second tensor with the derivatives of the first. Subtracting would fail at infinities."""

    @staticmethod
    def forward(carrier: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, _: Tensor) -> Tensor:
        return tangent


def _merge_extreme(merger: Merger, op: str, partial: Partial) -> Reduced:
    """A rank shares in the derivative by its number of tied winners."""
    plan, candidates = merger.plan, partial.values[0]
    best = plan.reduce(candidates.detach(), op)[0]
    if not best.is_floating_point():
        return best, []
    ties = partial.values[1].detach() * _wins(plan, candidates, best)
    shares = ties / merger.total(ties)

    def weighted(rows: Tensor, weights: Tensor) -> Tensor:
        return rows.masked_fill(weights == 0, 0) * weights

    blocks = [
        weighted(block, merger.at_gradient(shares, i, block))
        for i, (block,) in enumerate(partial.gradients)
    ]
    carrier, gradients = plan.reduce(weighted(candidates, shares), "sum", blocks)
    return _ValuedAs.apply(carrier, best), gradients


class Method(NamedTuple):
    """How an op is done in two steps."""

    split: Callable[[Plan, str, Tensor, list[Tensor]], Partial]
    merge: Callable[[Merger, str, Partial], Reduced]
    # The narrowest type in which floats are reduced and sent.
    precision: torch.dtype


METHODS = {
    **dict.fromkeys(["sum", "mean"], Method(_split_sum, _merge_sum, torch.float32)),
    # The square of a float32 can lie outside its range.
    **dict.fromkeys(["var", "std"], Method(_split_variance, _merge_variance, torch.float64)),
    **dict.fromkeys(["min", "max"], Method(_split_extreme, _merge_extreme, torch.float32)),
}
