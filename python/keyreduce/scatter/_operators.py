"""The calls of the operators. Each lets `torch.jit.trace` follow the size that it is given."""

import torch
from torch import Tensor

from .._tracing import traced_size


def as_numbers(src: Tensor) -> Tensor:
    """Return `src` in a type that the kernels take. Small integers and bools become int32."""
    if src.is_floating_point() or src.is_complex() or src.element_size() >= 4:
        return src
    return src.to(torch.int32)


def as_type_of(result: Tensor, src: Tensor) -> Tensor:
    """Convert a result back to the type of `src`."""
    return result if result.dtype == src.dtype else result.to(src.dtype)


def reduced(function: str, src: Tensor, index: Tensor, dim: int, groups: int, op: str) -> Tensor:
    """Reduce along `dim`. An empty group gives 0, or 1 for "prod", or the position -1."""
    empty = 1 if op == "prod" else 0
    if not torch.jit.is_scripting():
        groups = traced_size("groups", groups)
    result: Tensor = torch.ops.reduce._scatter(src, index, dim, groups, op, empty, function)
    return result


def gathered(function: str, src: Tensor, index: Tensor, dim: int, rows: int) -> Tensor:
    """Give each of `rows` the entry of `src` that belongs to its group."""
    if not torch.jit.is_scripting():
        rows = traced_size("rows", rows)
    result: Tensor = torch.ops.reduce._gather(src, index, dim, rows, function)
    return result


def counted(function: str, src: Tensor, index: Tensor, dim: int, groups: int) -> Tensor:
    """Return the number of rows in each group, in a shape that broadcasts to the result."""
    if not torch.jit.is_scripting():
        groups = traced_size("groups", groups)
    result: Tensor = torch.ops.reduce._scatter_counts(src, index, dim, groups, function)
    return result


def gathered_by_offsets(function: str, src: Tensor, indptr: Tensor, rows: int) -> Tensor:
    """Give each of `rows` the entry of `src` that belongs to its segment, or else 0."""
    if not torch.jit.is_scripting():
        rows = traced_size("rows", rows)
    result: Tensor = torch.ops.reduce._gather_csr(src, indptr, rows, function)
    return result


def sorted_softmax(function: str, src: Tensor, index: Tensor, groups: int, log: bool) -> Tensor:
    """Return the softmax along dimension 0, or its logarithm, for an index that is a vector."""
    if not torch.jit.is_scripting():
        groups = traced_size("groups", groups)
    result: Tensor = torch.ops.reduce._sorted_softmax(src, index, groups, log, function)
    return result


def winners(function: str, src: Tensor, positions: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return the values at `positions`, and the positions with `src.size(dim)` in place of -1."""
    result: tuple[Tensor, Tensor] = torch.ops.reduce._take_winners(src, positions, dim, function)
    return result
