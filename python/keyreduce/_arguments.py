"""Checks of Python types, for which the dispatcher would raise only a `RuntimeError`.

TorchScript checks types itself and skips these. All other checks are in C++.
"""

from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, cast

import torch
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

if TYPE_CHECKING:
    Device = torch.device | str
    DeviceOrType = torch.device | str | torch.dtype
    DType = torch.dtype
else:
    # TorchScript converts a string to a device itself, and cannot pass a union on to an operator.
    Device = DeviceOrType = torch.device
    # Under TorchScript a dtype is an integer.
    DType = int

_INTEGER = (int, torch.SymInt, Integral)
_NUMBER = (int, float, torch.SymInt, torch.SymFloat, Real)


def _is_integer(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        fraction = value.is_floating_point() or value.is_complex()
        # Under `torch.jit.trace`, asking a scalar for its `numel` would draw a warning.
        return (
            (value.dim() == 0 or value.numel() == 1) and not fraction and value.dtype != torch.bool
        )
    # Python takes a bool for an integer, but a user who passes one means a mask or a flag.
    return isinstance(value, _INTEGER) and not isinstance(value, bool)


def _is_columns(value: Any) -> bool:
    for column in value if isinstance(value, (list, tuple)) else (value,):
        if type(column) is not int and (
            isinstance(column, bool) or not isinstance(column, _INTEGER)
        ):
            return False
    return True


def _is_list_of(kind: Any, value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    for item in value:  # A loop is several times faster than all() on the short lists here.
        if not isinstance(item, kind):
            return False
    return True


def _are_integers(value: Any, count: int | None = None) -> bool:
    is_sequence = isinstance(value, (list, tuple)) and count in (None, len(value))
    return is_sequence and all(map(_is_integer, value))


def _rows_of(count: int) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, (list, tuple)) and all(_are_integers(row, count) for row in x)


_OPTIONAL_TENSORS = ("a list of tensors", lambda x: x is None or _is_list_of(torch.Tensor, x))
_TENSOR = ("a tensor", torch.is_tensor)
_WORD = ("a string", lambda x: isinstance(x, str))
_NAMES = ("a string or a list of strings", lambda x: isinstance(x, str) or _is_list_of(str, x))
_COUNTS = [
    "num_groups",
    "num_rows",
    "num_nodes",
    "num_types",
    "width",
    "tile",
    "partitions",
    "capacity",
]
# For each argument name: how errors describe its type, and the test for that type. An argument with
# any other name must be a tensor.
_EXPECTED: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(["op", "message", "sum", "mul", "lhs_target", "rhs_target", "sweep"], _WORD),
    **dict.fromkeys(_COUNTS, ("an integer", _is_integer)),
    "size": ("a pair of integers, (sources, destinations)", lambda x: _are_integers(x, 2)),
    **dict.fromkeys(
        ["empty", "low", "high", "tolerance"], ("a real number", lambda x: isinstance(x, _NUMBER))
    ),
    **dict.fromkeys(
        ["node_blocks", "out_blocks"], ("a list of (channels, components)", _rows_of(2))
    ),
    "edge_blocks": ("a list of integers", _are_integers),
    "paths": ("a list of (node block, edge block, out block)", _rows_of(3)),
    **dict.fromkeys(["function", "model"], ("callable", callable)),
    "max_intervals": ("an integer", _is_integer),
    "layout": _WORD,
    "reduce": _WORD,
    **dict.fromkeys(["dim", "dim_size"], ("an integer", _is_integer)),
    "eps": ("a real number", lambda x: isinstance(x, _NUMBER)),
    "unbiased": ("a bool", lambda x: isinstance(x, bool)),
    "device": ("a device", lambda x: isinstance(x, (torch.device, str, int))),
    "dtype": ("a torch.dtype", lambda x: isinstance(x, torch.dtype)),
    **dict.fromkeys(
        ["backward", "always", "non_blocking", "per_type", "tabulate", "log"],
        ("a bool", lambda x: isinstance(x, bool)),
    ),
    "ops": ("a list of strings", lambda x: _is_list_of(str, x)),
    **dict.fromkeys(["columns", "wrt"], ("an integer or a list of integers", _is_columns)),
    "names": _NAMES,
    "sample_names": _NAMES,
    **dict.fromkeys(
        ["tensors", "coefficients", "example_inputs"],
        ("a list of tensors", lambda x: _is_list_of(torch.Tensor, x)),
    ),
    "gradients": _OPTIONAL_TENSORS,
    "gradient_keys": _OPTIONAL_TENSORS,
}
# For each argument name: the type that is accepted at once, without running its test.
_USUAL: dict[str, type | None] = {
    name: str if rule is _WORD else None for name, rule in _EXPECTED.items()
}
_USUAL |= dict.fromkeys(["dtype", "gradients", "gradient_keys"], type(None))
_HOLDING_INTEGERS = frozenset(
    [*_COUNTS, "columns", "size", "empty", "node_blocks", "edge_blocks", "out_blocks", "paths"]
) | {"dim", "dim_size"}


def check_types(function: str, arguments: dict[str, Any], optional: bool = False) -> None:
    """Raise for the first argument whose type does not fit its name, or which exceeds int64."""
    for name, value in arguments.items():
        if type(value) is _USUAL.get(name, torch.Tensor) or (optional and value is None):
            continue
        expected, fits = _EXPECTED.get(name, _TENSOR)
        if not fits(value):
            got = type(value).__name__
            if isinstance(value, (list, tuple)):
                got += f" of {', '.join(sorted({type(item).__name__ for item in value}))}"
            raise TypeError(f"keyreduce.{function}: {name} must be {expected}, got {got}")
        if name in _HOLDING_INTEGERS and not torch.compiler.is_compiling():
            _check_int64(function, name, value)


def is_usual_count(count: Any) -> bool:
    """Return whether `count` is an ordinary integer that fits in int64, and not a traced size."""
    return type(count) is int and not is_dynamo_compiling() and 0 <= count < 2**63


_ORDINARY = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])


def are_unobserved(first: Any, second: Any, third: Any = None) -> bool:
    """Return whether the arguments are ordinary tensors or `None`, and no trace or mode is active.

    Only the operator that is called next will then see its arguments.
    """
    return (
        not is_dynamo_compiling()
        and type(first) in _ORDINARY
        and type(second) in _ORDINARY
        and type(third) in _ORDINARY
        and not (_is_torch_function_mode_enabled() or _len_torch_dispatch_stack() or _is_tracing())
    )


def _check_int64(function: str, name: str, value: Any) -> None:
    if isinstance(value, (list, tuple)):
        for item in value:
            _check_int64(function, name, item)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"keyreduce.{function}: {name} must fit in int64, got {value}")


def check_optional_types(function: str, arguments: dict[str, Any]) -> None:
    """Do as `check_types` does, for arguments that may also be `None`."""
    check_types(function, arguments, optional=True)


def check_class(function: str, name: str, value: object, kind: Any) -> None:
    """Raise a `TypeError` unless `value` is an instance of the class `kind`."""
    if not isinstance(value, kind):
        raise TypeError(
            f"keyreduce.{function}: {name} must be a {kind.__name__}, got {type(value).__name__}"
        )


def device_and_type(
    function: str, first: Any, dtype: Any, non_blocking: Any
) -> tuple[Any, torch.dtype | None]:
    """Return the device and the type from the arguments of a `to`, whose first may be either."""
    check_types(function, {"non_blocking": non_blocking})
    if isinstance(first, torch.dtype) and dtype is None:
        return None, first
    check_optional_types(function, {"device": first, "dtype": dtype})
    return first, dtype


def traced_size(name: str, size: Any) -> Any:
    """Return the size to pass as the argument `name` of the operator that is called next.

    Under `torch.jit.trace`, `x.shape[0]` is a tensor, which `torch.ops` would record as a constant.
    """
    if type(size) is torch.Tensor and torch.jit.is_tracing():
        return torch.ops.reduce._trace_size(size, name)
    return size


def as_scalar(number: Any) -> int | float:
    """Turn a number of NumPy or the like into one that the dispatcher takes."""
    if isinstance(number, (int, float, torch.SymInt, torch.SymFloat)):
        return cast("int | float", number)
    return int(number) if isinstance(number, Integral) else float(number)
