"""The potential as a metatomic model, which LAMMPS, i-PI, ASE and others run."""

from typing import Dict, List, Optional  # noqa: UP035

import torch
from ase.data import atomic_numbers
from metatensor.torch import Labels, TensorBlock, TensorMap
from metatomic.torch import (
    AtomisticModel,
    ModelCapabilities,
    ModelMetadata,
    ModelOutput,
    NeighborListOptions,
    System,
)
from potential import Potential
from torch import Tensor, nn

# metatomic compares the annotations of `forward` with these spellings.
# ruff: noqa: UP006, UP045


class ForMetatomic(nn.Module):
    """Wraps the potential so that it returns each system's total energy as a `TensorMap`."""

    species_of: Tensor

    def __init__(self, model: Potential) -> None:
        super().__init__()
        self.model = model
        self.options = NeighborListOptions(cutoff=model.cutoff, full_list=True, strict=False)
        self.numbers = [atomic_numbers[symbol] for symbol in model.symbols]
        self.register_buffer("species_of", torch.full((len(atomic_numbers),), -1))
        self.species_of[self.numbers] = torch.arange(len(self.numbers))

    def requested_neighbor_lists(self) -> List[NeighborListOptions]:
        """Ask the engine for the full neighbour list within the model's cutoff."""
        return [self.options]

    def forward(
        self,
        systems: List[System],
        outputs: Dict[str, ModelOutput],
        selected_atoms: Optional[Labels] = None,
    ) -> Dict[str, TensorMap]:
        """Return the energies, in the form that metatomic's `ModelInterface` specifies."""
        if selected_atoms is not None:
            raise ValueError("this model gives the energy of whole systems only")
        energies: list[Tensor] = []
        for system in systems:
            table = system.get_neighbor_list(self.options).samples.values
            species = self.species_of[system.types.long()]
            cells, system_ids = system.cell[None], torch.zeros_like(species)
            energies.append(
                self.model(species, system_ids, system.positions, cells, table[:, :2], table[:, 2:])
            )
        values = torch.stack(energies)
        rows = torch.arange(len(systems), device=values.device)[:, None]
        samples, properties = Labels(["system"], rows), Labels(["energy"], rows[:1])
        block = TensorBlock(values, samples, torch.jit.annotate(List[Labels], []), properties)
        return {"energy": TensorMap(Labels(["_"], rows[:1]), [block])}


def atomistic_model(model: Potential) -> AtomisticModel:
    """Wrap the model. Its `save(path, collect_extensions=folder)` copies libkeyreduce too."""
    wrapped = ForMetatomic(model).eval()
    capabilities = ModelCapabilities(
        outputs={"energy": ModelOutput(unit="eV", sample_kind="system")},
        atomic_types=wrapped.numbers,
        interaction_range=len(model.layers) * model.cutoff,
        length_unit="angstrom",
        supported_devices=["cpu"],
        dtype="float64",
    )
    return AtomisticModel(wrapped, ModelMetadata(name="message passing"), capabilities)
