"""Compares a frozen potential with its model, on small clusters that hold each element."""

from typing import NamedTuple

import numpy as np
import torch
from keyreduce_runtime import Potential
from torch import Tensor

from ._reader import Reader

# A difference may be the first number times the largest force, plus the second.
TOLERANCES = {torch.float32: (5e-5, 2e-5), torch.float64: (1e-6, 1e-7)}
_SITES = torch.cartesian_prod(*[torch.arange(size, dtype=torch.float64) for size in (3, 2, 2)])


class Expected(NamedTuple):
    """A cluster, and the model's results for it."""

    numbers: Tensor
    positions: Tensor
    energies: Tensor
    forces: Tensor


def _clusters(elements: list[int], cutoff: float) -> list[tuple[Tensor, Tensor]]:
    """Return at least three disordered grids, whose atoms are about a bond apart."""
    from ase.data import covalent_radii

    generator = torch.Generator().manual_seed(0)
    by_size = torch.tensor(sorted(elements, key=lambda number: covalent_radii[number]))
    groups = by_size.tensor_split(-(-len(elements) // len(_SITES)))
    clusters = []
    for index in range(max(len(groups), 3)):
        group = groups[index % len(groups)]
        numbers = group[torch.randperm(len(_SITES), generator=generator) % len(group)]
        bond = max(2 * float(covalent_radii[numbers.numpy()].mean()), 1.1)
        spacing = min(bond * (1 + 0.2 * (index // len(groups))), 0.7 * cutoff)
        noise = torch.rand(_SITES.shape, generator=generator, dtype=torch.float64) - 0.5
        clusters.append((numbers, spacing * (_SITES + 0.25 * noise)))
    return clusters


def expected_results(reader: Reader, elements: list[int], cutoff: float) -> list[Expected]:
    """Run the model on each cluster."""
    results = []
    for numbers, positions in _clusters(elements, cutoff):
        with torch.enable_grad():
            moved = positions.clone().requires_grad_()
            distances = torch.cdist(positions, positions).fill_diagonal_(torch.inf)
            edges = (distances < cutoff).nonzero().T.contiguous()
            energies = reader.energies(numbers, edges, moved[edges[1]] - moved[edges[0]])
            (gradient,) = torch.autograd.grad(energies.sum(), moved)
        results.append(Expected(numbers, positions, energies.detach(), -gradient))
    return results


def largest_difference(potential: Potential, clusters: list[Expected], dtype: torch.dtype) -> float:
    """Return the largest difference in a force or an energy per atom, in units of the tolerance."""
    share, least = TOLERANCES[dtype]
    differences = []
    for numbers, positions, energies, forces in clusters:
        result = potential.compute(numbers.numpy(), positions.numpy())
        allowed = share * forces.norm(dim=1).max().item() + least
        differences += [
            np.abs(result.forces - forces.numpy()).max() / allowed,
            abs(result.energy - energies.sum().item()) / len(numbers) / allowed,
        ]
    return float(np.max(differences))
