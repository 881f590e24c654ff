"""The random inputs of the keyed suites. Each workload is reduced by column 0 of its keys."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Workload:
    """A block with its gradient blocks."""

    values: Tensor
    keys: Tensor
    is_sorted: bool
    gradients: list[Tensor] = field(default_factory=list)
    gradient_keys: list[Tensor] = field(default_factory=list)

    @property
    def data(self) -> list[Tensor]:
        """Give the values and the gradient blocks as one list."""
        return [self.values, *self.gradients]

    @property
    def rows(self) -> int:
        """Count the rows of the values and of the gradient blocks together."""
        return sum(len(tensor) for tensor in self.data)

    def requiring_grad(self) -> "Workload":
        """Give a workload whose tensors share this memory and are leaves of autograd."""
        values, *gradients = (tensor.detach().requires_grad_() for tensor in self.data)
        return replace(self, values=values, gradients=gradients)


def _random(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.rand(*shape, dtype=dtype)


def wide(scale: float = 1) -> Workload:
    """Make 10,000 x 7 x 1000 float64 values under 4 unsorted keys."""
    rows = round(10_000 * scale)
    return Workload(_random(rows, 7, 1000, dtype=torch.float64), torch.randint(4, (rows, 1)), False)


def energies(scale: float = 1) -> Workload:
    """Make 1M x 1 float32 values of 10,000 sorted systems of varying size, keyed (system, atom)."""
    rows = round(1_000_000 * scale)
    system = torch.randint(rows // 100, (rows,)).sort().values
    atom = torch.arange(rows) - torch.searchsorted(system, system)
    return Workload(_random(rows, 1), torch.stack([system, atom], 1), True)


def _descriptors(systems: int, atoms: int, properties: int, dtype: torch.dtype) -> Workload:
    rows, neighbours = systems * atoms, min(atoms, 15)
    row = torch.arange(rows)
    keys = torch.stack([row // atoms, row % atoms], 1)
    neighbour = torch.rand(rows, atoms).topk(neighbours).indices.sort().values.flatten()
    centre = row.repeat_interleave(neighbours)
    return Workload(
        _random(rows, properties, dtype=dtype),
        keys.int(),
        True,
        [
            _random(rows * neighbours, 3, properties, dtype=dtype),
            _random(rows, 3, 3, properties, dtype=dtype),
        ],
        [torch.stack([centre, centre // atoms, neighbour], 1).int(), row[:, None].int()],
    )


def soap(scale: float = 1) -> Workload:
    """Make 1000 systems of 20 atoms, 256 float32 properties, and position and cell gradients."""
    return _descriptors(round(1000 * scale), 20, 256, torch.float32)


def md_step(scale: float = 1) -> Workload:
    """Make one system of 200 atoms, with 64 float64 properties and position and cell gradients."""
    return _descriptors(1, round(200 * scale), 64, torch.float64)


def messages(scale: float = 1) -> Workload:
    """Make 500,000 x 64 float32 values under 10,000 unsorted keys."""
    rows = round(500_000 * scale)
    return Workload(_random(rows, 64), torch.randint(rows // 50, (rows, 1)), False)


def shaped(shape: str, width: int, elements: int = 32_000_000) -> Workload:
    """Make unsorted float32 rows, whose groups have the sizes that `shape` names.

    "huge" gives 4 groups, and "tiny" gives groups of about 3 rows. "giant" puts 80% of the rows
    into one group, and the rest into tiny ones.
    """
    rows = min(elements // width, 3_000_000)
    keys = torch.randint(4 if shape == "huge" else rows // 3, (rows, 1))
    if shape == "giant":
        keys[torch.rand(rows) < 0.8] = 7
    return Workload(_random(rows, width), keys, False)
