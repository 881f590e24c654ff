"""The statistics that take several passes over each group: std, logsumexp and softmax.

Where sorting the index pays, each is one kernel over the sorted groups. Otherwise it is written in
scatters and gathers, which do not sort.
"""

import torch
from torch import Tensor

from .. import _library  # noqa: F401, which registers the operator that is called below
from .._arguments import check_types
from .._tracing import has_fixed_sizes
from ._checks import checked_groups
from ._operators import as_type_of, counted, gathered, reduced, sorted_softmax, winners

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]

# The greatest number of elements at which narrow rows are sorted. See `_sorts`.
_SMALL_INPUT = 8192
# TorchScript cannot read a global number, but it keeps the default of an argument.
_MAX_NARROW_WIDTH: int = torch.ops.reduce._max_narrow_width()


def _sorts(src: Tensor, index: Tensor, dim: int, narrow: int = _MAX_NARROW_WIDTH) -> bool:
    """Return whether to sort the index, which a GPU does for every scatter anyway.

    On the CPU, rows that are not narrow repay the sort, because it spares them temporaries as
    large as `src`. So does a small input, for which one kernel costs less than a dozen calls of
    torch. A trace cannot ask for either size without freezing it, and `torch.compile` would compile
    again when the number of rows crosses the threshold.
    """
    if index.dim() != 1 or dim not in (0, -src.dim()) or torch.jit.is_tracing():
        return False
    width = 1
    for size in src.shape[1:]:
        width *= size
    if not torch.jit.is_scripting():
        if has_fixed_sizes(src) and src.numel() <= _SMALL_INPUT:
            return True
    return not src.is_cpu or width > narrow


def _is_negligible(eps: float) -> bool:
    """Return whether `eps` is at most its default. It is added to sums that are at least 1."""
    return abs(eps) <= 1e-12


def _widened(function: str, src: Tensor) -> Tensor:
    """Return `src` in the type in which its statistics are computed."""
    if not src.is_floating_point():
        raise ValueError(
            f"keyreduce.{function}: src must have a floating-point type, got {src.dtype}"
        )
    return src if src.element_size() >= 4 else src.float()


def _centred(function: str, values: Tensor, index: Tensor, dim: int, centres: Tensor) -> Tensor:
    """Subtract from each value the centre of its group."""
    return gathered(function, -centres, index, dim, values.size(dim)).add_(values)


def _shifts(
    function: str, values: Tensor, index: Tensor, dim: int, groups: int, eps: float
) -> Tensor:
    """Return the max of each group, which is subtracted so that no exponential overflows.

    The max cancels out of a result, and so needs no gradient, unless a noticeable `eps` is added
    to the sum of the exponentials.
    """
    if _is_negligible(eps):
        return reduced(function, values.detach(), index, dim, groups, "max")
    positions = reduced(function, values.detach(), index, dim, groups, "argmax")
    return winners(function, values, positions, dim)[0]


def _softmax(
    function: str, src: Tensor, index: Tensor, dim: int, dim_size: int | None, log: bool, eps: float
) -> Tensor:
    groups = checked_groups(function, src, index, dim, None, dim_size)
    if src.is_floating_point() and _sorts(src, index, dim) and _is_negligible(eps):
        return sorted_softmax(function, src, index, groups, log)
    values = _widened(function, src)
    shifts = _shifts(function, values, index, dim, groups, eps)
    # A group of all -inf is not shifted, and its sum of 0 is replaced by 1.
    vanishes = shifts.isneginf()
    scores = _centred(function, values, index, dim, shifts.masked_fill(vanishes, 0))
    weights = scores.exp() if log else scores.exp_()
    sums = reduced(function, weights, index, dim, groups, "sum").masked_fill(vanishes, 1)
    if log:
        return as_type_of(_centred(function, scores, index, dim, (sums + eps).log()), src)
    factors = gathered(function, sums.reciprocal(), index, dim, src.size(dim))
    return as_type_of(factors * weights, src)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Return `exp(src)`, divided by its sum over each group. A group of all -inf gives 0."""
    return _softmax("scatter.scatter_softmax", src, index, dim, dim_size, False, 0.0)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Return `x - max - log(Σ exp(x - max) + eps)`, with the max and the sum of each group."""
    function = "scatter.scatter_log_softmax"
    if not torch.jit.is_scripting():
        check_types(function, {"eps": eps})
    return _softmax(function, src, index, dim, dim_size, True, eps)


def _logsumexp(
    function: str, values: Tensor, index: Tensor, dim: int, groups: int, eps: float
) -> Tensor:
    if _sorts(values, index, dim) and _is_negligible(eps):
        return reduced(function, values, index, dim, groups, "logsumexp")
    shifts = _shifts(function, values, index, dim, groups, eps)
    # Subtracting an infinite max from itself would give NaN.
    finite = shifts.masked_fill(shifts.isinf(), 0)
    weights = _centred(function, values, index, dim, finite).exp_()
    sums = reduced(function, weights, index, dim, groups, "sum")
    # Only an empty group, whose max is 0, and a group of all -inf have the sum 0.
    return (sums + eps).masked_fill(sums == 0, 1).log() + shifts


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Return `max + log(Σ exp(x - max) + eps)` for each group, and 0 for an empty group.

    A starting value in `out` counts as one more x of its group, so an empty group keeps it.
    """
    function = "scatter.scatter_logsumexp"
    if not torch.jit.is_scripting():
        check_types(function, {"eps": eps})
    groups = checked_groups(function, src, index, dim, out, dim_size)
    values = _widened(function, src)
    result = _logsumexp(function, values, index, dim, groups, eps)
    if out is None:
        return as_type_of(result, src)
    is_empty = counted(function, src, index, dim, groups) == 0
    start = out.to(result.dtype, copy=True)
    # An empty group reads 0 in place of its start, so that an infinite start gives no NaN gradient.
    joined = torch.logaddexp(result, start.masked_fill(is_empty, 0))
    return out.copy_(torch.where(is_empty, start, joined))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Return `sqrt(Σ (x - mean)² / (n + 1e-6))` for each group.

    n is the number of rows, less 1 if `unbiased`, and at least 1. Where the result is 0, so is its
    gradient. As in torch_scatter, `out` does not receive the result: the squared deviations are
    added to it, and the result is computed from those totals.
    """
    function = "scatter.scatter_std"
    if not torch.jit.is_scripting():
        check_types(function, {"unbiased": unbiased})
    groups = checked_groups(function, src, index, dim, out, dim_size)
    if out is None and not (src.is_floating_point() or src.is_complex()):
        src = src / 1
    values = _widened(function, src)
    counts = counted(function, src, index, dim, groups).to(values.dtype)
    divisors = (counts - 1 if unbiased else counts).clamp_min(1) + 1e-6
    sorts = _sorts(values, index, dim)
    if sorts and out is None:
        sigma = reduced(function, values, index, dim, groups, "std")
        return as_type_of(sigma * (counts / divisors).sqrt(), src)
    if sorts:
        squares = reduced(function, values, index, dim, groups, "var") * counts
    else:
        means = reduced(function, values, index, dim, groups, "mean")
        deviations = _centred(function, values, index, dim, means)
        squares = reduced(function, deviations.square(), index, dim, groups, "sum")
    if out is not None:
        squares = squares + out
        out.copy_(squares)
    variances = squares / divisors
    # The square root has no derivative at 0.
    flat = variances == 0
    return as_type_of(variances.masked_fill(flat, 1).sqrt().masked_fill(flat, 0), src)
