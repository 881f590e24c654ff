"""The one-call reductions. Each also compiles under TorchScript."""

import torch
from torch import Tensor
from torch.jit import is_scripting

from ._arguments import as_scalar, check_types
from ._tracing import can_dispatch_directly, dispatch, traced_size


def as_columns(columns: int | list[int]) -> list[int]:
    if isinstance(columns, list):
        return columns
    if not is_scripting():
        if isinstance(columns, tuple):
            return list(columns)
    return [columns]


def by_key(
    values: Tensor,
    keys: Tensor,
    columns: int | list[int],
    op: str = "sum",
    gradients: list[Tensor] | None = None,
    gradient_keys: list[Tensor] | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
    """Reduce the rows of `values` that agree in `columns` of `keys`, and their gradient blocks.

    Args:
        values: `[rows, ...]`.
        keys: `[rows, columns]` integers, in any order. A vector is one column.
        columns: The key columns to keep. With none, all rows form one group.
        op: "sum", "mean", "var" or "std" (which both divide by N), "min", "max", "logsumexp"
            or "prod". Gradient blocks are reduced by the op's own derivative. "argmin" and
            "argmax" give the row of the first winner, or -1 for a group without rows.
        gradients: Blocks of the shape `[gradient rows, *directions, *values.shape[1:]]`.
        gradient_keys: One key table per block, whose column 0 is a row index into `values`.
        dtype: The type of the results. As in `torch.sum`, the inputs are converted to it first.
            A sum of float32 in float64 makes no copy. Without it, integers and bools sum to int64.

    Returns:
        `(values, keys, gradients, gradient_keys)`, each sorted by its keys. Column 0 of the
        gradient keys is a row index into the reduced values.
    """
    if not is_scripting():
        check_types(
            "by_key",
            {
                "values": values,
                "keys": keys,
                "columns": columns,
                "op": op,
                "gradients": gradients,
                "gradient_keys": gradient_keys,
                "dtype": dtype,
            },
        )
    result: tuple[Tensor, Tensor, list[Tensor], list[Tensor]] = torch.ops.reduce.by_key(
        values, keys, as_columns(columns), op, gradients, gradient_keys, dtype=dtype
    )
    return result


def by_index(
    values: Tensor,
    index: Tensor,
    num_groups: int,
    op: str = "sum",
    empty: int | float = 0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Reduce row `r` of `values` into row `index[r]` of a result with `num_groups` rows.

    A group without rows gets `empty`. `dtype` is as for `by_key`.
    """
    if not is_scripting():
        check_types(
            "by_index",
            {
                "values": values,
                "index": index,
                "num_groups": num_groups,
                "op": op,
                "empty": empty,
                "dtype": dtype,
            },
        )
        empty = as_scalar(empty)
        if can_dispatch_directly(values, index):
            return dispatch("by_index", values, index, num_groups, op, empty=empty, dtype=dtype)
        num_groups = traced_size("num_groups", num_groups)
    result: Tensor = torch.ops.reduce.by_index(
        values, index, num_groups, op, empty=empty, dtype=dtype
    )
    return result


def by_offsets(
    values: Tensor,
    offsets: Tensor,
    op: str = "sum",
    empty: int | float = 0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Reduce rows `offsets[g]:offsets[g + 1]` of `values` into row `g`.

    The offsets start at 0, never decrease and end at the number of rows. A group without rows gets
    `empty`. `dtype` is as for `by_key`.
    """
    if not is_scripting():
        check_types(
            "by_offsets",
            {"values": values, "offsets": offsets, "op": op, "empty": empty, "dtype": dtype},
        )
        empty = as_scalar(empty)
        if can_dispatch_directly(values, offsets):
            return dispatch("by_offsets", values, offsets, op, empty=empty, dtype=dtype)
    result: Tensor = torch.ops.reduce.by_offsets(values, offsets, op, empty=empty, dtype=dtype)
    return result
