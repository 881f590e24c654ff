"""For each op: the partial results of one rank, and how those of all ranks merge.

A partial result is what one rank makes of its own rows of one group. The partial results of all
ranks are the rows of a second block, which is reduced by the same keys.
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
    """The block of all ranks' partial results, with its plan, row counts and gradient keys."""

    def __init__(self, plan: Plan, counts: Tensor, tables: list[Tensor]) -> None:
        self.plan, self._counts, self._tables = plan, counts, tables

    def counts(self, like: Tensor) -> Tensor:
        """Return the number of rows behind each partial result, shaped to broadcast to `like`."""
        return self._counts.to(like).view(-1, *[1] * (like.dim() - 1))

    def total(self, rows: Tensor) -> Tensor:
        """Give each row the sum over its group."""
        return self.plan.broadcast(self.plan.reduce(rows)[0])

    def at_gradient(self, rows: Tensor, table: int, gradient: Tensor) -> Tensor:
        """Pick the one of `rows` that each row of `gradient` belongs to, shaped to broadcast."""
        picked = rows.index_select(0, self._tables[table][:, 0].to(rows.device))
        return picked.view(len(picked), *[1] * (gradient.dim() - rows.dim()), *rows.shape[1:])


def _split_sum(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    sums, blocks = plan.reduce(values, "sum", gradients)
    return Partial([sums], [[block] for block in blocks])


def _merge_sum(merger: Merger, op: str, partial: Partial) -> Reduced:
    """Add the ranks' sums. For a mean, divide them and their gradients by all the rows."""
    (sums,), blocks = partial.values, [block for (block,) in partial.gradients]
    if op == "sum":
        return merger.plan.reduce(sums, "sum", blocks)
    counts = merger.counts(sums)
    rows = merger.total(counts)
    shares = [block / merger.at_gradient(rows, i, block) for i, block in enumerate(blocks)]
    totals, gradients = merger.plan.reduce(sums, "sum", shares)
    return totals / merger.plan.reduce(counts)[0], gradients


def _split_variance(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    # A mean is sent as pivot + rest, so that its rounding cannot swamp a small variance. Each
    # gradient block is reduced twice, into the gradients of the mean and of the variance.
    pivots = plan.reduce(values.detach(), "mean")[0]
    rests, of_mean = plan.reduce(values - plan.broadcast(pivots), "mean", gradients)
    variances, of_variance = plan.reduce(values, "var", gradients)
    return Partial(
        [pivots, rests, variances], [list(pair) for pair in zip(of_mean, of_variance, strict=True)]
    )


def _merge_variance(merger: Merger, op: str, partial: Partial) -> Reduced:
    """Merge by the law of total variance.

    Rank k has n_k of a group's n rows, with the mean m_k and the variance v_k. With the group's
    mean m,

        var  = Σ n_k / n * (v_k + (m_k - m)²)
        dvar = Σ n_k / n * (dv_k + 2 (m_k - m) dm_k)

    For std, the gradient is divided by 2 sqrt(var), and is 0 where var is.
    """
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
        * (variance + 2 * merger.at_gradient(offsets, i, mean) * mean)
        for i, (mean, variance) in enumerate(partial.gradients)
    ]
    result, gradients = plan.reduce(parts, "sum", blocks)
    if op == "std":
        result = result.masked_fill(result == 0, 1).sqrt().masked_fill(result == 0, 0)
    return result, gradients


def _wins(plan: Plan, rows: Tensor, extremum: Tensor) -> Tensor:
    """Return where `rows` attain the min or max of their group. A NaN always does."""
    return (rows == plan.broadcast(extremum.detach())) | rows.isnan()


def _split_extreme(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    extremum, blocks = plan.reduce(values, op, gradients)
    if not extremum.is_floating_point():
        return Partial([extremum], [])
    ties = plan.reduce(_wins(plan, values, extremum).to(extremum))[0]
    return Partial([extremum, ties], [[block] for block in blocks])


class _ValuedAs(torch.autograd.Function):
    """Returns `value` with the derivatives of `carrier`.

    The usual `carrier - carrier.detach() + value` would give NaN at an infinity.
    """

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
    """Take the min or max of the ranks' results.

    Tied rows share the derivative equally, so rank k gets `ties_k / Σ ties`. `ties_k` counts its
    rows that attain the overall result.
    """
    plan, candidates = merger.plan, partial.values[0]
    extremum = plan.reduce(candidates.detach(), op)[0]
    if not extremum.is_floating_point():
        return extremum, []
    ties = partial.values[1].detach() * _wins(plan, candidates, extremum)
    shares = ties / merger.total(ties)

    def weighted(rows: Tensor, weights: Tensor) -> Tensor:
        return rows.masked_fill(weights == 0, 0) * weights

    blocks = [
        weighted(block, merger.at_gradient(shares, i, block))
        for i, (block,) in enumerate(partial.gradients)
    ]
    carrier, gradients = plan.reduce(weighted(candidates, shares), "sum", blocks)
    return _ValuedAs.apply(carrier, extremum), gradients


def _split_by_itself(plan: Plan, op: str, values: Tensor, gradients: list[Tensor]) -> Partial:
    results, blocks = plan.reduce(values, op, gradients)
    return Partial([results], [[block] for block in blocks])


def _merge_by_itself(merger: Merger, op: str, partial: Partial) -> Reduced:
    """Apply the op to the ranks' results. That gives their gradient blocks the chain rule too."""
    return merger.plan.reduce(partial.values[0], op, [block for (block,) in partial.gradients])


class Method(NamedTuple):
    """An op in two steps: `split` reduces one rank's rows, and `merge` combines all ranks."""

    split: Callable[[Plan, str, Tensor, list[Tensor]], Partial]
    merge: Callable[[Merger, str, Partial], Reduced]
    # The narrowest type in which floats are reduced and sent.
    precision: torch.dtype


METHODS = {
    **dict.fromkeys(["sum", "mean"], Method(_split_sum, _merge_sum, torch.float32)),
    # The square of a float32 can lie outside its range.
    **dict.fromkeys(["var", "std"], Method(_split_variance, _merge_variance, torch.float64)),
    **dict.fromkeys(["min", "max"], Method(_split_extreme, _merge_extreme, torch.float32)),
    # One rank's product can lie outside the range of float32 although the whole does not. The
    # derivatives of a large logsumexp depend on the last bits of each rank's result.
    **dict.fromkeys(
        ["logsumexp", "prod"], Method(_split_by_itself, _merge_by_itself, torch.float64)
    ),
}
