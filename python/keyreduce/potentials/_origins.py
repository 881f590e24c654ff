"""Tells a layer whether its input is still exactly what an earlier module of the step has made.

A radial table takes distances, where the stock layer takes their embedding. The two agree only if
nothing has touched the embedding on its way. So the embedding's module leaves a note beside its
result, and the layer uses its table only if that note is there and still holds.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from .._tracing import is_traced


class Seen:
    """Recognises a tensor again, unless it has been changed or given a hook."""

    def __init__(self, tensor: Tensor | None) -> None:
        self._tensor = None if tensor is None else weakref.ref(tensor)
        self._state = None if tensor is None else self._state_of(tensor)
        # An edit through `.data` or NumPy shows only in the values.
        self._values = None if tensor is None or is_traced(tensor) else tensor.detach().clone()

    @staticmethod
    def _state_of(tensor: Tensor) -> tuple[Any, ...]:
        version = None if tensor.is_inference() else tensor._version
        return version, tensor.requires_grad, tensor.retains_grad, bool(tensor._backward_hooks)

    def is_same(self, tensor: Tensor | None) -> bool:
        """Return whether this is the tensor that was seen, provided that its `checks` hold."""
        if tensor is None or self._tensor is None:
            return tensor is None and self._tensor is None
        return (
            tensor is self._tensor()
            and self._state == self._state_of(tensor)
            and (
                self._values is None
                or (not is_traced(tensor) and tensor.shape == self._values.shape)
            )
        )

    def checks(self, tensor: Tensor | None) -> tuple[Tensor, ...]:
        """Compare the values on the device, without waiting for it."""
        return () if tensor is None or self._values is None else ((tensor == self._values).all(),)


class Origin(NamedTuple):
    """What an edge embedding was made from.

    Attributes:
        modules: The modules that made it, in their order.
        distances: The one number per edge that the first of them took.
        elements: `[2, edges]`, if the embedding also depends on the elements at an edge's ends.
        checks: Booleans on the device. All are true if the embedding has kept its values.
    """

    modules: tuple[Module, ...]
    distances: Tensor
    elements: Tensor | None = None
    checks: tuple[Tensor, ...] = ()


# A note goes away with the embedding that it describes.
_NOTES: Any = WeakIdKeyDictionary()


def note_origin(embedding: Tensor, origin: Origin, factor: Tensor | None = None) -> None:
    """Note where an `embedding` comes from, and any `factor` of the weights that goes with it."""
    if not torch.compiler.is_dynamo_compiling():
        distances = origin.distances.flatten().clone()
        _NOTES[embedding] = origin._replace(distances=distances), Seen(embedding), Seen(factor)


def origin_of(embedding: Tensor, factor: Tensor | None = None) -> Origin | None:
    """Return the origin of these two, or `None` if it is unknown or they are known to differ."""
    note = None if torch.compiler.is_dynamo_compiling() else _NOTES.get(embedding)
    if note is None or not (note[1].is_same(embedding) and note[2].is_same(factor)):
        return None
    origin: Origin = note[0]
    checks = *origin.checks, *note[1].checks(embedding), *note[2].checks(factor)
    return origin._replace(checks=checks)
