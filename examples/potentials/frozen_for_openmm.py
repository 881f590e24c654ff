"""A frozen potential for openmm-torch, which passes lengths in nm and expects kJ/mol."""

from collections.abc import Sequence

import keyreduce
import torch
import vesin_torch
from ase import units
from torch import Tensor


class FrozenForOpenMM(torch.nn.Module):
    """Gives the energy of fixed atoms. The potential's own units must be eV and Å."""

    numbers: Tensor

    def __init__(self, potential: keyreduce.Potential, numbers: Sequence[int]) -> None:
        super().__init__()
        self.potential = keyreduce.PotentialModule(potential)
        self.neighbours = vesin_torch.NeighborList(potential.cutoff, full_list=True, skin=0.5)
        self.kj_per_mol_per_ev = units.mol / units.kJ
        self.register_buffer("numbers", torch.tensor(numbers))

    def forward(self, positions: Tensor, boxvectors: Tensor | None = None) -> Tensor:
        """Return the energy. OpenMM passes the box only to a force that is periodic."""
        positions = 10 * positions.double()
        cell = positions.new_zeros(3, 3) if boxvectors is None else 10 * boxvectors.double()
        centres, neighbours, vectors = self.neighbours.compute(
            positions, cell, boxvectors is not None, "ijD"
        )
        energies: Tensor = self.potential(self.numbers, torch.stack([neighbours, centres]), vectors)
        return self.kj_per_mol_per_ev * energies.sum()
