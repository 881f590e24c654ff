"""Finds the sizes of 0 and 1 at which a trace does something else than the model.

torch assumes that every symbolic size is at least 2. A trace therefore turns `max(n - 1, 1)` into
`n - 1`, takes the false branch of `if n == 1`, and gives `x[:2]` two rows, all without a guard. To
find such places, the model runs on tensors without data, at every combination of the sizes 0, 1
and 2. Its calls of torch's functions are then compared with those that it made during the trace.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations, islice, product
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverloadPacket
from torch.overrides import TorchFunctionMode

from ._sizes import Model, runs_at

# These are all combinations for five sizes. Those that are not tried count as wrong.
_MOST_TRIALS = 3**5 - 1
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class CallLog(TorchFunctionMode):
    """Lists each call of a torch function, with the numbers and shapes that it took and gave."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, list[Any]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(func, OpOverloadPacket) and str(func).startswith("reduce."):
            # A graph, which is a list, caches fewer views if sizes are symbolic. That changes no
            # result.
            if func.__name__.startswith("_graph"):
                return result
            args = [one for one in args if not isinstance(one, list)]
        # A query such as `x.shape` or `x.dim()` leaves nothing in the trace.
        if func is Tensor.__setitem__ or any(isinstance(one, Tensor) for one in _leaves(result)):
            numbers: list[Any] = []
            for leaf in _leaves([args, list((kwargs or {}).values()), result]):
                if isinstance(leaf, Tensor):
                    numbers += leaf.shape
                elif isinstance(leaf, (int, float, *_SYMBOLIC)):
                    numbers.append(leaf)
            self.calls.append((func, numbers))
        return result


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def right_small_sizes(
    model: Model,
    inputs: Sequence[Tensor],
    traced: CallLog,
    shapes: Sequence[torch.Size],
    least: dict[Any, int],
) -> list[tuple[int, ...]]:
    """Return the combinations of sizes at which the trace is right. 2 stands for 2 or more.

    Args:
        model, inputs: The model and its example.
        traced, shapes: The calls that the model made in the trace, and the shapes of its inputs.
        least: The symbols that may vary, each with the least size from 2 on that the trace allows.
    """
    right = [(2,) * len(least)]
    example = {size.node.expr: size.node.hint for size in _leaves(shapes) if _is_symbol(size)}
    for sizes in islice(_with_small_sizes(len(least)), _MOST_TRIALS):
        chosen = zip(least, sizes, strict=True)
        value_of = _evaluator(example | {s: least[s] if n == 2 else n for s, n in chosen})
        log = CallLog()
        small_shapes = [[value_of(size) for size in shape] for shape in shapes]
        if runs_at(model, inputs, small_shapes, log) and _agree(traced, log, value_of):
            right.append(sizes)
    return right


def _is_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and size.node.expr.is_Symbol


def _with_small_sizes(count: int) -> Iterator[tuple[int, ...]]:
    """Yield the tuples of 0, 1 and 2 other than (2, ..., 2), those with the most twos first."""
    for small in range(1, count + 1):
        for places, sizes in product(
            combinations(range(count), small), product((1, 0), repeat=small)
        ):
            chosen = dict(zip(places, sizes, strict=True))
            yield tuple(chosen.get(place, 2) for place in range(count))


def _evaluator(sizes: dict[Any, int]) -> Callable[[Any], Any]:
    """Return the function that gives a number's value at `sizes`, or None if data decides it."""

    @cache
    def substituted(expression: Any, kind: type) -> Any:
        try:
            value = expression.subs(sizes)
            return None if value.free_symbols else kind(value)
        except (ArithmeticError, AssertionError, TypeError):
            return math.inf

    return lambda x: substituted(x.node.expr, x.node.pytype) if isinstance(x, _SYMBOLIC) else x


def _agree(traced: CallLog, actual: CallLog, value_of: Callable[[Any], Any]) -> bool:
    def outline(log: CallLog) -> list[tuple[Any, int]]:
        return [(function, len(numbers)) for function, numbers in log.calls]

    if outline(traced) != outline(actual):
        return False
    for (_, symbolic), (_, numbers) in zip(traced.calls, actual.calls, strict=True):
        for a, b in zip(map(value_of, symbolic), numbers, strict=True):
            if a is None or isinstance(b, _SYMBOLIC) or (math.isnan(a) and math.isnan(b)):
                continue
            if not math.isclose(a, b, rel_tol=1e-14):
                return False
    return True
