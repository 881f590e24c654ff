"""Copper-gold alloys labelled by ASE's EMT, and the tensors that the potential takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from potential import Potential
from torch import Tensor
from vesin import NeighborList

SYMBOLS = ("Cu", "Au")


def alloy(rng: np.random.Generator, repeat: tuple[int, int, int], rattle: float) -> Atoms:
    """Return a strained and rattled fcc cell of random composition."""
    atoms: Atoms = bulk("Cu", cubic=True).repeat(repeat)
    gold = rng.random(len(atoms)) < rng.random()
    atoms.symbols[gold] = "Au"
    strain = (0.13 * gold.mean()) * np.eye(3) + rng.uniform(-0.02, 0.02, (3, 3))
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
    atoms.rattle(rattle, rng=rng)
    atoms.calc = EMT()
    return atoms


class Batch(NamedTuple):
    """The arguments of `Potential.forward`."""

    species: Tensor
    systems: Tensor
    positions: Tensor
    cells: Tensor
    pairs: Tensor
    shifts: Tensor


def batch_of(structures: Sequence[Atoms], model: Potential) -> Batch:
    """Join structures into one batch, with neighbour lists that vesin computes."""
    neighbours = NeighborList(cutoff=model.cutoff, full_list=True)
    parts, first = [], 0
    for system, atoms in enumerate(structures):
        pairs, shifts = neighbours.compute(atoms.positions, atoms.cell.array, atoms.pbc, "PS")
        species = [model.symbols.index(symbol) for symbol in atoms.symbols]
        systems = np.full(len(atoms), system)
        cell = atoms.cell.array[None]
        parts.append((species, systems, atoms.positions, cell, pairs.astype(int) + first, shifts))
        first += len(atoms)
    return Batch(*(torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True)))


def energies_and_forces(
    model: Potential, batch: Batch, training: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the energies and the forces. With `training`, the forces are differentiable too."""
    positions = batch.positions.detach().requires_grad_()
    energies: Tensor = model(*batch._replace(positions=positions))
    (gradient,) = torch.autograd.grad(energies.sum(), positions, create_graph=training)
    return energies, -gradient
