"""The reductions by an index, which the `scatter` and `segment_coo` families share.

`out` holds starting values, which take part in the reduction.
"""

import torch
from torch import Tensor

from ._checks import checked_groups
from ._operators import as_numbers, as_type_of, counted, reduced, winners


def _linear(function: str, src: Tensor, index: Tensor, dim: int, groups: int, op: str) -> Tensor:
    """Return the sum or mean. That of integers is int64."""
    if src.is_floating_point():
        return reduced(function, src, index, dim, groups, op)
    if src.is_complex():
        parts = torch.view_as_real(src.resolve_conj())
        own = dim - 1 if dim < 0 else dim
        return torch.view_as_complex(reduced(function, parts, index, own, groups, op))
    return reduced(function, as_numbers(src), index, dim, groups, op)


def sum_by_index(
    function: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    groups = checked_groups(function, src, index, dim, out, dim_size)
    sums = as_type_of(_linear(function, src, index, dim, groups, "sum"), src)
    return sums if out is None else out.add_(sums)


def product_by_index(
    function: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    groups = checked_groups(function, src, index, dim, out, dim_size)
    products = as_type_of(reduced(function, as_numbers(src), index, dim, groups, "prod"), src)
    return products if out is None else out.mul_(products)


def mean_by_index(
    function: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    groups = checked_groups(function, src, index, dim, out, dim_size)
    if src.is_floating_point() or src.is_complex():
        means = _linear(function, src, index, dim, groups, "mean")
        if out is None:
            return means
        return out.div_(counted(function, src, index, dim, groups).clamp_min(1)).add_(means)
    sums = _linear(function, src, index, dim, groups, "sum")
    # torch_scatter rounds down in its `scatter` family, and towards zero in its `segment` families.
    rounding = "trunc" if function.startswith("scatter.segment") else "floor"
    counts = counted(function, src, index, dim, groups).clamp_min(1)
    if out is None:
        return as_type_of(sums.div(counts, rounding_mode=rounding), src)
    return out.copy_((sums + out).div(counts, rounding_mode=rounding))


def extreme_by_index(
    function: str,
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    op: str,
) -> tuple[Tensor, Tensor]:
    """Return the "min" or "max" of each group, and the position of the first row that has it."""
    groups = checked_groups(function, src, index, dim, out, dim_size)
    found = reduced(function, as_numbers(src), index, dim, groups, "arg" + op)
    values, positions = winners(function, src, found, dim)
    if out is None:
        return values, positions
    # A starting value comes before all rows, so it also wins a tie.
    stays = (out <= values if op == "min" else out >= values) | out.isnan() | (found < 0)
    return out.copy_(torch.where(stays, out, values)), positions.masked_fill(stays, src.size(dim))


def reduce_by_index(
    function: str,
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    op: str,
) -> Tensor:
    if op == "sum":
        return sum_by_index(function, src, index, dim, out, dim_size)
    if op == "mean":
        return mean_by_index(function, src, index, dim, out, dim_size)
    if op == "mul":
        return product_by_index(function, src, index, dim, out, dim_size)
    return extreme_by_index(function, src, index, dim, out, dim_size, op)[0]
