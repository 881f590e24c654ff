"""Checks of Python types, for which the dispatcher would raise a plain `RuntimeError`.

TorchScript checks types itself and skips these. All other checks are in C++.
"""

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    Device = torch.device | str
else:
    # TorchScript converts strings to this type itself, and cannot pass the union on.
    Device = torch.device

_INTEGER = (int, torch.SymInt, Integral)


def _is_integer(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.numel() == 1 and not (value.is_floating_point() or value.is_complex())
    return isinstance(value, _INTEGER)


def _is_list_of(kind: Any, value: Any) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(item, kind) for item in value)


def _expected(name: str, value: Any) -> str | None:
    """Say what the argument of this name must be, if `value` is not that."""
    if name == "op":
        return None if isinstance(value, str) else "a string"
    if name == "num_groups":
        return None if _is_integer(value) else "an integer"
    if name == "empty":
        is_number = isinstance(value, (int, float, torch.SymInt, torch.SymFloat, Real))
        return None if is_number else "a real number"
    if name == "columns":
        fits = isinstance(value, _INTEGER) or _is_list_of(_INTEGER, value)
        return None if fits else "an integer or a list of integers"
    if name in ("gradients", "gradient_keys", "tensors"):
        fits = (value is None and name != "tensors") or _is_list_of(torch.Tensor, value)
        return None if fits else "a list of tensors"
    return None if isinstance(value, torch.Tensor) else "a tensor"


def check_types(function: str, arguments: dict[str, Any]) -> None:
    """Raise `TypeError` for the first argument whose type does not fit its name."""
    for name, value in arguments.items():
        expected = _expected(name, value)
        if expected is not None:
            got = type(value).__name__
            if isinstance(value, (list, tuple)):
                got += f" of {', '.join(sorted({type(item).__name__ for item in value}))}"
            raise TypeError(f"keyreduce.{function}: {name} must be {expected}, got {got}")
