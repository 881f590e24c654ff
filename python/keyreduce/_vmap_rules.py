"""How `torch.vmap` treats the primitives: a batch of values is just wider rows."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

_Dims = tuple[int | None, ...]


def _refuse(*_: Any) -> NoReturn:
    raise ValueError(
        "keyreduce: vmap can map over values and gradient blocks, "
        "got a batch of keys, indices, offsets or plans"
    )


def _widening(primitive: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, int]]:
    def rule(_: Any, dims: _Dims, rows: Tensor, *rest: Any) -> tuple[Tensor, int]:
        if dims[0] is None or any(dim is not None for dim in dims[1:]):
            _refuse()
        return primitive(rows.movedim(dims[0], 1), *rest), 1

    return rule


def register() -> None:
    """Register a rule for each primitive."""
    for name in ("_group", "_group_gradient", "_group_index", "_checked_offsets"):
        torch.library.register_vmap(f"reduce::{name}", _refuse)
    for name in ("_segment_reduce", "_broadcast"):
        torch.library.register_vmap(f"reduce::{name}", _widening(getattr(torch.ops.reduce, name)))
