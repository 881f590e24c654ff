"""The checks that the operators cannot make, and the number of groups."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import check_types
from .._tracing import is_recorded


def _without_repeats(index: Tensor) -> Tensor:
    """Undo an `expand`, so that a search of the index reads each id once."""
    if index.dim() < 2 or is_recorded():
        return index
    return index[tuple(slice(None if stride else 1) for stride in index.stride())]


def _traced_groups(index: Tensor) -> Any:
    """Return the number of groups as a tensor, which `torch.jit.trace` does not freeze."""
    return torch.cat([index.flatten().long(), index.new_full((1,), -1, dtype=torch.long)]).max() + 1


def check_out(function: str, src: Tensor, out: Tensor, dim: int) -> None:
    """Require `out` to have the type and device of `src`, and its shape in all but `dim`."""
    if out.dtype != src.dtype:
        raise TypeError(f"keyreduce.{function}: out must be {src.dtype} like src, got {out.dtype}")
    if out.device != src.device:
        raise ValueError(
            f"keyreduce.{function}: out must be on {src.device} like src, got {out.device}"
        )
    if not -src.dim() <= dim < src.dim():
        raise IndexError(
            f"keyreduce.{function}: dim must lie in [{-src.dim()}, {src.dim()}), got {dim}"
        )
    shape = list(src.shape)
    if out.dim() == src.dim():
        shape[dim] = out.size(dim)
    check_shape(function, out, shape)


def check_shape(function: str, out: Tensor, shape: list[int]) -> None:
    """Require `out` to have the shape of the result."""
    # A trace would freeze the comparison, and warn of that.
    if not torch.jit.is_tracing() and list(out.shape) != shape:
        raise ValueError(
            f"keyreduce.{function}: out must have the shape {shape}, got {list(out.shape)}"
        )


def checked_groups(
    function: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> int:
    """Check the arguments of a scatter, and return the size of its result along `dim`."""
    if not torch.jit.is_scripting():
        given = {"src": src, "index": index, "dim": dim, "out": out, "dim_size": dim_size}
        # Not every function has all these parameters, but `scatter` does.
        check_types(function, given, like="scatter.scatter")
    if out is not None:
        check_out(function, src, out, dim)
        return out.size(dim)
    if dim_size is not None:
        return dim_size
    if index.is_floating_point() or index.is_complex():
        raise TypeError(f"keyreduce.{function}: index must hold integers, got {index.dtype}")
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing():
            return _traced_groups(index)  # type: ignore[no-any-return]
        index = _without_repeats(index)
    # Where all ids are negative, the operator reports the first of them.
    return max(int(index.max()) + 1, 0) if index.numel() > 0 else 0


def checked_op(function: str, reduce: str, multiplies: bool) -> str:
    """Return the op that `reduce` names. Only a function that `multiplies` takes "mul"."""
    if not torch.jit.is_scripting():
        check_types(function, {"reduce": reduce})
    if reduce in ("sum", "mean", "min", "max") or (reduce == "mul" and multiplies):
        return reduce
    if reduce != "add":
        words = "'sum', 'add', 'mul'" if multiplies else "'sum', 'add'"
        raise ValueError(
            f"keyreduce.{function}: reduce must be one of {words}, 'mean', 'min', 'max', "
            f"got '{reduce}'"
        )
    return "sum"
