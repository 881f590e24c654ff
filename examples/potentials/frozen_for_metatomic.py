"""A frozen potential as a metatomic model, which LAMMPS, i-PI, ASE and others run."""

from typing import Dict, List, Optional  # noqa: UP035

import keyreduce
import torch
from metatensor.torch import Labels, TensorBlock, TensorMap
from metatomic.torch import (
    AtomisticModel,
    ModelCapabilities,
    ModelMetadata,
    ModelOutput,
    NeighborListOptions,
    System,
)
from torch import Tensor

# metatomic compares the annotations of `forward` with these spellings.
# ruff: noqa: UP006, UP045


class FrozenForMetatomic(torch.nn.Module):
    """Returns the energies as a block whose rows have the key (system, atom), or else (system)."""

    def __init__(self, potential: keyreduce.Potential) -> None:
        super().__init__()
        self.potential = keyreduce.PotentialModule(potential)
        self.options = NeighborListOptions(cutoff=potential.cutoff, full_list=True, strict=False)

    def requested_neighbor_lists(self) -> List[NeighborListOptions]:
        """Ask the engine for a full list. Its pairs may reach beyond the cutoff."""
        return [self.options]

    def forward(
        self,
        systems: List[System],
        outputs: Dict[str, ModelOutput],
        selected_atoms: Optional[Labels] = None,
    ) -> Dict[str, TensorMap]:
        """Compute all systems as one graph."""
        if "energy" not in outputs:
            return {}
        keys: list[Tensor] = []
        pairs: list[Tensor] = []
        vectors: list[Tensor] = []
        first_atom = 0
        for index, system in enumerate(systems):
            atoms, near = torch.arange(len(system)), system.get_neighbor_list(self.options)
            keys.append(torch.stack([torch.full_like(atoms, index), atoms], 1))
            # A pair's vector points from its first atom, which is thus the centre.
            pairs.append(near.samples.values[:, :2].flip(1) + first_atom)
            vectors.append(near.values.squeeze(2))
            first_atom += len(system)
        numbers = torch.cat([system.types for system in systems])
        energies = self.potential(numbers, torch.cat(pairs).t(), torch.cat(vectors))
        samples = Labels(["system", "atom"], torch.cat(keys).int())
        if selected_atoms is not None:
            rows = samples.select(selected_atoms)
            energies, samples = energies[rows], Labels(samples.names, samples.values[rows])
        if outputs["energy"].sample_kind != "atom":
            energies = keyreduce.by_index(energies, samples.column("system"), len(systems))
            samples = Labels(["system"], torch.arange(len(systems))[:, None])
        # TorchScript cannot save a call of `Labels.range` or `Labels.single`.
        zero = torch.zeros(1, 1, dtype=torch.int32)
        components: List[Labels] = []
        block = TensorBlock(energies[:, None], samples, components, Labels(["energy"], zero))
        return {"energy": TensorMap(Labels(["_"], zero), [block])}


def atomistic_model(potential: keyreduce.Potential) -> AtomisticModel:
    """Wrap a potential in eV and Å. `save(path, collect_extensions=folder)` copies our library."""
    wrapped = FrozenForMetatomic(potential).eval()
    capabilities = ModelCapabilities(
        outputs={"energy": ModelOutput(unit="eV", sample_kind="atom")},
        atomic_types=wrapped.potential.elements,
        interaction_range=wrapped.potential.interaction_range,
        length_unit="angstrom",
        supported_devices=["cpu"],
        dtype="float64",
    )
    return AtomisticModel(wrapped, ModelMetadata(name=potential.origin), capabilities)
