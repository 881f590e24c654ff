"""The `segment_csr` family, whose groups are runs of rows between offsets."""

import torch
from torch import Tensor

from .._arguments import check_types
from ._checks import check_out, check_shape, checked_op
from ._operators import as_numbers, as_type_of, gathered_by_offsets


def _written(function: str, result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    check_out(function, result, out, 0)
    check_shape(function, out, list(result.shape))
    return out.copy_(result)


def _sum_or_mean(function: str, src: Tensor, indptr: Tensor, out: Tensor | None, op: str) -> Tensor:
    if not torch.jit.is_scripting():
        check_types(function, {"src": src, "indptr": indptr, "out": out})
    if src.is_floating_point():
        return _written(function, torch.ops.reduce._segment_csr(src, indptr, op, function), out)
    result = torch.ops.reduce._segment_csr(as_numbers(src), indptr, "sum", function)
    if op == "mean":
        counts = indptr.diff().clamp_min(1).to(result.device)
        for _ in range(src.dim() - indptr.dim()):
            counts = counts.unsqueeze(-1)
        result = result.div(counts, rounding_mode="trunc")
    return _written(function, as_type_of(result, src), out)


def _extreme(
    function: str, src: Tensor, indptr: Tensor, out: Tensor | None, op: str
) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():
        check_types(function, {"src": src, "indptr": indptr, "out": out})
    values, positions = torch.ops.reduce._extreme_csr(
        as_numbers(src), indptr, op == "min", function
    )
    return _written(function, as_type_of(values, src), out), positions


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the rows from `indptr[..., g]` up to `indptr[..., g + 1]` into entry `g`.

    Args:
        src: The values, whose rows lie along `indptr.dim() - 1`. The result has their type.
        indptr: Offsets that never decrease. They may leave out rows at both ends. All but its last
            dimension broadcast to the first dimensions of `src`.
        out: Receives the result. What it held does not take part.
        reduce: "sum" or "add", "mean", "min" or "max". An empty segment gives 0.
    """
    function = "scatter.segment_csr"
    op = checked_op(function, reduce, False)
    if op in ("min", "max"):
        return _extreme(function, src, indptr, out, op)[0]
    return _sum_or_mean(function, src, indptr, out, op)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Return the sum of each segment. The arguments are those of `segment_csr`."""
    return _sum_or_mean("scatter.segment_sum_csr", src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Do as `segment_sum_csr` does."""
    return _sum_or_mean("scatter.segment_add_csr", src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Return the mean of each segment, which is rounded towards zero for integers."""
    return _sum_or_mean("scatter.segment_mean_csr", src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the least value of each segment and its position, as `scatter_min` does."""
    return _extreme("scatter.segment_min_csr", src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the greatest value of each segment and its position, as `scatter_max` does."""
    return _extreme("scatter.segment_max_csr", src, indptr, out, "max")


def _last_offset(function: str, indptr: Tensor) -> int:
    if indptr.is_floating_point() or indptr.is_complex():
        raise TypeError(f"keyreduce.{function}: indptr must hold integers, got {indptr.dtype}")
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing():
            return indptr.flatten()[-1:].sum()  # type: ignore[return-value]
    return int(indptr.flatten()[-1]) if indptr.numel() > 0 else 0


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Copy entry `g` of `src` to the rows from `indptr[..., g]` up to `indptr[..., g + 1]`.

    The last offset gives the number of rows, unless `out` does. A row outside all segments is 0, or
    keeps its value in `out`.
    """
    function = "scatter.gather_csr"
    if not torch.jit.is_scripting():
        check_types(function, {"src": src, "indptr": indptr, "out": out})
    if out is None:
        return gathered_by_offsets(function, src, indptr, _last_offset(function, indptr))
    dim = min(indptr.dim(), src.dim()) - 1
    check_out(function, src, out, dim)
    result = gathered_by_offsets(function, src, indptr, out.size(dim))
    inside = gathered_by_offsets(
        function, torch.ones_like(src, dtype=torch.bool), indptr, out.size(dim)
    )
    return out.copy_(torch.where(inside, result, out))
