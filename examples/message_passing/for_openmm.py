"""The potential for openmm-torch, which passes lengths in nm and expects an energy in kJ/mol."""

from collections.abc import Sequence

import torch
from ase import units
from potential import Potential
from torch import Tensor, nn


class ForOpenMM(nn.Module):
    """Wraps the potential, and finds its pairs by the minimum image convention.

    The box must therefore be at least twice as wide as the cutoff.
    """

    species: Tensor

    def __init__(self, model: Potential, symbols: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.kj_per_mol_per_ev = units.mol / units.kJ
        self.register_buffer("species", torch.tensor([model.symbols.index(s) for s in symbols]))

    def forward(self, positions: Tensor, boxvectors: Tensor) -> Tensor:
        """Return the energy in kJ/mol, for positions and box vectors in nm."""
        positions, cell = 10 * positions.double(), 10 * boxvectors.double()
        if bool((cell.diagonal() < 2 * self.model.cutoff).any()):
            raise ValueError("the box must be at least twice as wide as the cutoff")
        vectors = (positions[None] - positions[:, None]).detach()
        shifts = torch.zeros_like(vectors)
        # OpenMM keeps its box lower triangular, so the nearest image is found axis by axis, from z.
        for axis in (2, 1, 0):
            shifts[:, :, axis] = -(vectors[:, :, axis] / cell[axis, axis]).round()
            vectors = vectors + shifts[:, :, axis, None] * cell[axis]
        near = (vectors.square().sum(2) < self.model.cutoff**2).fill_diagonal_(False)
        systems = torch.zeros_like(self.species)
        energies: Tensor = self.model(
            self.species, systems, positions, cell[None], near.nonzero(), shifts[near]
        )
        return self.kj_per_mol_per_ev * energies[0]
