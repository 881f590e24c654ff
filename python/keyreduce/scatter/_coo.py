"""The `segment_coo` family, which is the `scatter` family along the last dimension of the index."""

import torch
from torch import Tensor

from .._arguments import check_types
from ._by_index import extreme_by_index, mean_by_index, reduce_by_index, sum_by_index
from ._checks import check_out, check_shape, checked_op
from ._operators import gathered


def _last_dim(function: str, index: Tensor) -> int:
    if not torch.jit.is_scripting():
        check_types(function, {"index": index})
    if index.dim() == 0:
        raise ValueError(
            f"keyreduce.{function}: index must have at least one dimension, got a scalar"
        )
    return index.dim() - 1


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Do as `scatter` does along `index.dim() - 1`. `reduce` may not be "mul".

    The index need not be sorted, but a sorted one is faster.
    """
    function = "scatter.segment_coo"
    op = checked_op(function, reduce, False)
    return reduce_by_index(function, src, index, _last_dim(function, index), out, dim_size, op)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Do as `scatter_sum` does along `index.dim() - 1`."""
    function = "scatter.segment_sum_coo"
    return sum_by_index(function, src, index, _last_dim(function, index), out, dim_size)


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Do as `scatter_add` does along `index.dim() - 1`."""
    function = "scatter.segment_add_coo"
    return sum_by_index(function, src, index, _last_dim(function, index), out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Do as `scatter_mean` does along `index.dim() - 1`, but round integers towards zero."""
    function = "scatter.segment_mean_coo"
    return mean_by_index(function, src, index, _last_dim(function, index), out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Do as `scatter_min` does along `index.dim() - 1`."""
    function = "scatter.segment_min_coo"
    return extreme_by_index(function, src, index, _last_dim(function, index), out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Do as `scatter_max` does along `index.dim() - 1`."""
    function = "scatter.segment_max_coo"
    return extreme_by_index(function, src, index, _last_dim(function, index), out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Return `src[..., index[..., r], ...]` along `index.dim() - 1`, or write it to `out`."""
    function = "scatter.gather_coo"
    dim = _last_dim(function, index)
    if not torch.jit.is_scripting():
        check_types(function, {"src": src, "out": out})
    if src.is_complex():
        parts = torch.view_as_real(src.resolve_conj())
        result = torch.view_as_complex(gathered(function, parts, index, dim, index.size(-1)))
    else:
        result = gathered(function, src, index, dim, index.size(-1))
    if out is None:
        return result
    check_out(function, src, out, dim)
    check_shape(function, out, list(result.shape))
    return out.copy_(result)
