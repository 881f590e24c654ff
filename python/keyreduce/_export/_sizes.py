"""Finds the sizes that a trace would freeze although the model lets them vary."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, combinations, islice
from typing import Any

import torch
from torch import Tensor

from ._state import frozen_and_restored

NAME = "keyreduce.export_with_gradients"
Model = Callable[..., Tensor]
# The position of an input, and one of its dimensions.
_Place = tuple[int, int]
# How many subsets of a group of equal sizes are tried. These are all the subsets of six sizes.
_MOST_TRIALS = 63
_OR_SAY_WHICH = "pass dynamic_shapes to say which sizes vary"


def _named(places: Sequence[_Place]) -> str:
    return " and ".join(f"example_inputs[{position}].shape[{dim}]" for position, dim in places)


def check_no_size_is_small(inputs: Sequence[Tensor]) -> None:
    """Raise if a size is 0 or 1, since torch takes those for constants."""
    for position, one in enumerate(inputs):
        for dim, size in enumerate(one.shape):
            if size < 2:
                raise ValueError(
                    f"{NAME}: {_named([(position, dim)])} is {size}, which torch would freeze. "
                    f"Pass an example in which it is at least 2. If it is always {size}, "
                    f"{_OR_SAY_WHICH}"
                )


def check_sizes_vary(model: Model, inputs: Sequence[Tensor], traced: list[torch.Size]) -> None:
    """Raise if the model accepts other shapes than the trace does, whose shapes are `traced`.

    The trace has made some sizes constant, and has tied others together. Most of that is as it must
    be: positions have 3 columns, and as many rows as the species. To find the rest, each group of
    such sizes is made larger in parts, which the model should then refuse.
    """
    groups: dict[str, list[_Place]] = defaultdict(list)
    for position, shape in enumerate(traced):
        for dim, size in enumerate(shape):
            groups[str(size)].append((position, dim))
    for expression, places in groups.items():
        is_constant = expression.isdigit()
        parts = chain.from_iterable(combinations(places, n) for n in range(1, len(places)))
        for grown in [*islice(parts, _MOST_TRIALS), *([tuple(places)] if is_constant else [])]:
            larger = [
                [size + ((position, dim) in grown) for dim, size in enumerate(one.shape)]
                for position, one in enumerate(inputs)
            ]
            if not runs_at(model, inputs, larger):
                continue
            if is_constant:
                raise ValueError(
                    f"{NAME}: {_named(grown)} can vary, but the trace froze it at {expression}. "
                    "If the model calls len(x) or int() on it, use x.shape[0] instead. If it has a "
                    "TorchScript part, build it without. If that size equals another by chance, "
                    f"pass an example of another size. If it is meant to be fixed, {_OR_SAY_WHICH}"
                )
            others = [place for place in places if place not in grown]
            raise ValueError(
                f"{NAME}: {_named(grown)} equals {_named(others)} by chance, and the trace relies "
                f"on that. Pass an example in which they differ, or {_OR_SAY_WHICH}"
            )


def runs_at(
    model: Model,
    inputs: Sequence[Tensor],
    shapes: Sequence[Sequence[int]],
    mode: AbstractContextManager[Any] | None = None,
) -> bool:
    """Return whether the model runs, within `mode`, on inputs of these shapes and without data."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    # torch would log the traceback of each refusal.
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    fake = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    try:
        with frozen_and_restored(model), fake, torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            resized = [
                torch.empty(
                    shape, dtype=one.dtype, device=one.device, requires_grad=one.requires_grad
                )
                for one, shape in zip(inputs, shapes, strict=True)
            ]
            with mode or nullcontext():
                model(*resized)
    except Exception:  # The model may refuse in any way.
        return False
    finally:
        logger.disabled = was_disabled
    return True
