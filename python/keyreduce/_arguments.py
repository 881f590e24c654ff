"""Checks of Python types, for which the dispatcher would raise only a `RuntimeError`.

An argument must fit its annotation in the public function that was called. TorchScript checks types
itself and skips these checks. All other checks are in C++.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, NamedTuple, Union, cast, get_args, get_origin

import torch

if TYPE_CHECKING:
    Device = torch.device | str
    DeviceOrType = torch.device | str | torch.dtype
else:
    # TorchScript converts a string to a device itself, and cannot pass a union on to an operator.
    Device = DeviceOrType = torch.device
# In the methods of a class, TorchScript does not find a dotted name within a union.
DType = torch.dtype


class _Rule(NamedTuple):
    """What an annotation accepts, and how errors describe one such value and several."""

    one: str
    several: str
    fits: Callable[[Any], bool]
    # A value of exactly one of these types fits without a call of `fits`.
    exact: tuple[type, ...] = ()


def _is_integer(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        fraction = value.is_floating_point() or value.is_complex()
        # Under `torch.jit.trace`, asking a scalar for its `numel` would draw a warning.
        return (
            (value.dim() == 0 or value.numel() == 1) and not fraction and value.dtype != torch.bool
        )
    # Python takes a bool for an integer, but a user who passes one means a mask or a flag.
    return isinstance(value, (int, torch.SymInt, Integral)) and not isinstance(value, bool)


def _instances(one: str, several: str, *kinds: type) -> _Rule:
    return _Rule(one, several, lambda value: isinstance(value, kinds), kinds)


_SIMPLE_RULES: dict[Any, _Rule] = {
    torch.Tensor: _instances("a tensor", "tensors", torch.Tensor),
    str: _instances("a string", "strings", str),
    int: _Rule("an integer", "integers", _is_integer, (int,)),
    float: _instances(
        "a real number", "real numbers", float, int, torch.SymInt, torch.SymFloat, Real
    ),
    torch.device: _instances("a device", "devices", torch.device, str, int),
    torch.dtype: _instances("a torch.dtype", "types", torch.dtype),
    Callable: _Rule("callable", "functions", callable),
}


def _union_rule(kinds: tuple[Any, ...]) -> _Rule:
    # The real numbers include the integers, and errors do not mention `None`.
    rules = [_rule_of(kind) for kind in kinds if kind is not int or float not in kinds]
    named = [rule for rule in rules if rule.exact != (NoneType,)]
    return _Rule(
        " or ".join(rule.one for rule in named),
        " or ".join(rule.several for rule in named),
        lambda value: any(rule.fits(value) for rule in rules),
        tuple(kind for rule in rules for kind in rule.exact),
    )


def _sequence_rule(item: _Rule, length: int | None) -> _Rule:
    """Return the rule for a list or a tuple of items. Python's callers may pass either for both."""

    def fits(value: Any) -> bool:
        if not isinstance(value, (list, tuple)) or length not in (None, len(value)):
            return False
        for one in value:  # A loop is several times faster than all() on the short lists here.
            if type(one) not in item.exact and not item.fits(one):
                return False
        return True

    if length is None:
        return _Rule(f"a list of {item.several}", f"lists of {item.several}", fits)
    items = f"{length} {item.several}"
    return _Rule(f"a tuple of {items}", f"tuples of {items}", fits)


def _rule_of(annotation: Any) -> _Rule:
    """Return the rule for an annotation. One that says too little to check accepts anything."""
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return _union_rule(parts)
    if kind in (list, Sequence) and parts:
        return _sequence_rule(_rule_of(parts[0]), None)
    if kind is tuple and len(set(parts)) == 1:
        return _sequence_rule(_rule_of(parts[0]), len(parts))
    if kind in _SIMPLE_RULES:
        return _SIMPLE_RULES[kind]
    if isinstance(kind, type) and kind is not Any:
        return _instances(f"a {kind.__name__}", f"{kind.__name__} objects", kind)
    return _Rule("anything", "anything", lambda _: True)


# For the public name of a function, such as "Plan.reduce": the rule for each of its arguments.
_RULES: dict[str, dict[str, _Rule]] = {}


def _read_rules(function: str) -> dict[str, _Rule]:
    found: Any = reduce(getattr, function.split("."), sys.modules["keyreduce"])
    annotations = inspect.get_annotations(found.__init__ if inspect.isclass(found) else found)
    _RULES[function] = {name: _rule_of(annotation) for name, annotation in annotations.items()}
    return _RULES[function]


def read_annotations(owner: Any, prefix: str = "") -> None:
    """Read the rules of all public functions within a module or class ahead of their first call.

    That call may be traced by `torch.compile`, which cannot follow the reading of annotations.
    """
    for name in getattr(owner, "__all__", vars(owner)):
        thing = inspect.getattr_static(owner, name, None)
        if name.startswith("_"):
            continue
        if isinstance(thing, (type, staticmethod)) or inspect.isfunction(thing):
            _read_rules(prefix + name)
        if isinstance(thing, type) or inspect.ismodule(thing):
            read_annotations(thing, f"{prefix}{name}.")


def check_types(function: str, arguments: dict[str, Any], like: str = "") -> None:
    """Raise for the first argument that does not fit its annotation, or that exceeds int64.

    `function` is the name of a public function, class or method within the package. If `like`
    names another, the annotations are taken from that one.
    """
    rules = _RULES.get(like or function) or _read_rules(like or function)
    for name, value in arguments.items():
        kind, rule = type(value), rules[name]
        if kind not in rule.exact and not rule.fits(value):
            got = kind.__name__
            if isinstance(value, (list, tuple)):
                got += f" of {', '.join(sorted({type(item).__name__ for item in value}))}"
            raise TypeError(f"keyreduce.{function}: {name} must be {rule.one}, got {got}")
        if kind in (int, list, tuple) and not torch.compiler.is_dynamo_compiling():
            _check_int64(function, name, value)


def _check_int64(function: str, name: str, value: Any) -> None:
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"keyreduce.{function}: {name} must fit in int64, got {value}")
    elif isinstance(value, (list, tuple)):
        for item in value:
            _check_int64(function, name, item)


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
    if isinstance(first, torch.dtype) and dtype is None:
        first, dtype = None, first
    check_types(function, {"device": first, "dtype": dtype, "non_blocking": non_blocking})
    return first, dtype


def as_scalar(number: Any) -> int | float:
    """Turn a number of NumPy or the like into one that the dispatcher takes."""
    if isinstance(number, (int, float, torch.SymInt, torch.SymFloat)):
        return cast("int | float", number)
    return int(number) if isinstance(number, Integral) else float(number)
