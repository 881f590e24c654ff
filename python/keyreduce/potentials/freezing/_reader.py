"""What `freeze` needs of each family of models."""

from collections.abc import Iterable
from typing import Any, Protocol

from torch import Tensor
from torch.nn import Module

from ..._guard import class_of
from ._layers import require_class
from ._program import Program, refuse


class Reader(Protocol):
    """Reads a private float64 copy of a stock model, which it may change."""

    origin: str
    """A line that describes the model."""
    types: dict[int, int]
    """The model's own index for each atomic number that it knows."""

    def __init__(self, model: Any, head: str | None, calculator: Any) -> None:
        """`calculator` is the package's ASE calculator that held the model, or `None`."""

    def read(self, program: Program) -> None:
        """Add all layers, and the entries "cutoffs", "harmonics", "radial" and "energy"."""

    def energies(self, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """Call the whole model, and return the energy of each atom.

        `edges` holds a row of centres and a row of neighbours, and `vectors` point to the latter.
        """


def chosen_head(head: str | None, heads: Iterable[str]) -> str | None:
    """Return the head to freeze, or `None` for a model without heads."""
    known = list(heads)
    if head is None and len(known) <= 1:
        return known[0] if known else None
    if head not in known:
        choices = f"one of {', '.join(map(repr, known))}" if known else "None for this model"
        refuse(f"head must be {choices}, got {head!r}")
    return head


def require_own_units(calculator: Any) -> None:
    """Refuse a calculator that converts its model's units."""
    for unit in "energy_units_to_eV", "length_units_to_A":
        if getattr(calculator, unit, 1) != 1:
            refuse(f"the calculator converts units, by {unit}. Freeze its model to keep those")


class Layers:
    """The layers of a sequential model, which a reader takes one by one in their order."""

    def __init__(self, model: Module, package: str, prefix: str = "") -> None:
        self._rest = [
            (prefix + name, layer) for name, layer in model._modules.items() if layer is not None
        ]
        self._package = package

    def is_next(self, *classes: str) -> bool:
        """Return whether the next layer is of one of the package's `classes`."""
        wanted = [f"{self._package}.{one}" for one in classes]
        return bool(self._rest) and class_of(self._rest[0][1]) in wanted

    def take(self, *classes: str) -> tuple[str, Any]:
        """Return the next layer with its name. It must be of one of the package's `classes`."""
        if not self._rest:
            refuse(f"the model ends where a {' or '.join(classes)} should follow")
        name, layer = self._rest.pop(0)
        require_class(name, layer, *(f"{self._package}.{one}" for one in classes))
        return name, layer

    def finish(self) -> None:
        """Require that every layer has been taken."""
        for name, layer in self._rest:
            refuse(f"the layer '{name}' is a {class_of(layer)}, which cannot be frozen")
