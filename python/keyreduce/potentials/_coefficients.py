"""Keeps constants that are derived from a model's tensors from going stale.

Packages change a model's tensors in many ways: `load_state_dict`, `copy_`, `functional_call`, or an
edit through `.data`, which leaves no trace but the values. So each call compares the values.
"""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from .._buffers import Buffers
from .._tracing import can_dispatch_directly, has_values, is_traced, is_transformed, untraced
from ._replacement import Reference
from ._waits import is_captured, keep_for_replays


class Constants(Buffers):
    """`Buffers` that are derived from the model, and so stay out of its `state_dict`."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__(tensors)
        self._non_persistent_buffers_set.update(self._buffers)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        Module._load_from_state_dict(self, *args, **kwargs)


def values_of(tensors: list[Tensor], like: Tensor) -> Tensor:
    """Return all elements of the `tensors` as one vector, with the type and device of `like`."""
    return torch.cat([tensor.detach().reshape(-1).to(like) for tensor in tensors])


def have_values(tensors: list[Tensor], snapshot: Tensor) -> Tensor:
    """Return whether the `tensors` still hold what `values_of` once gave.

    The answer lies on their device, so that the caller decides when to wait for it.
    """
    values = values_of(tensors, snapshot)
    if values.numel() != snapshot.numel():
        return torch.zeros([], dtype=torch.bool, device=snapshot.device)
    return (values == snapshot).all()


class _Held(Module):
    """Holds another module's tensor as a plain attribute, which `state_dict` leaves out."""

    tensor: Tensor

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        vars(self)["tensor"] = tensor


class Watched(Module):
    """Gives TorchScript the very tensors of other modules, which it has no other way to list."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self.held: Any = ModuleList(map(_Held, tensors))

    def forward(self) -> list[Tensor]:
        """Return the tensors."""
        tensors: list[Tensor] = []
        for held in self.held:
            tensors.append(held.tensor)
        return tensors


class Derived(NamedTuple):
    """Some `tensors`, and the `key` and the values that they were derived from."""

    key: Any
    snapshot: Tensor
    tensors: list[Tensor]


class Coefficients(Module):
    """The stored form of a tensor product or a polynomial, which follows the model's buffers.

    It is no buffer itself, since training tools average or broadcast those.
    """

    def __init__(self) -> None:
        super().__init__()
        self.derived: Reference[Derived | None] = Reference(None)
        # For TorchScript: the derived tensors and then the snapshot, and the sources.
        self.stored, self.watched = Constants([]), Watched([])

    @torch.jit.unused
    def current(self, key: Any, sources: list[Tensor], derive: Any) -> list[Tensor]:
        """Return what `derive()` gives for the present `sources`, or nothing if those must be used.

        `key` stands for everything else that the result depends on.
        """
        if any(is_transformed(source) or source.requires_grad for source in sources):
            return []
        known, like = self.derived.target, sources[0]
        known = known if known is not None and known.key == key else None
        are_real = all(has_values(source) for source in sources)
        if are_real and not is_captured(like):
            is_eager = can_dispatch_directly(like) and not is_traced(like)
            with nullcontext() if is_eager else untraced():
                is_current = (
                    known is not None
                    and known.snapshot.device == like.device
                    and bool(have_values(sources, known.snapshot.to(like)))
                )
            if not is_current:
                with untraced():
                    tensors = [tensor.to(like.device) for tensor in derive()]
                    known = self.derived.target = Derived(key, values_of(sources, like), tensors)
        elif known is not None:
            if are_real:
                keep_for_replays(self, known)
            torch._assert_async(
                have_values(sources, known.snapshot.to(like)),
                "keyreduce.accelerate: the model's coefficients have changed. Call accelerate "
                "again, and then compile, export or capture the model again",
            )
        return [] if known is None else known.tensors

    @torch.jit.unused
    def prepare_script(self, sources: list[Tensor]) -> None:
        """Let `forward` give what `current` has just given for these `sources`, if any."""
        known = self.derived.target
        self.stored = Constants([*known.tensors, known.snapshot] if known and sources else [])
        self.watched = Watched(sources)

    def forward(self) -> list[Tensor]:
        """Do for TorchScript what `current` does. It cannot derive, so it only checks."""
        sources, stored = self.watched(), self.stored()
        if len(sources) > 0 and bool(have_values(sources, stored[-1])):
            return stored[:-1]
        return []
