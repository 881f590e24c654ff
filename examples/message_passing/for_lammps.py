"""The potential as a package for `pair_style keyreduce/package`, which is in examples/lammps."""

from pathlib import Path

import keyreduce
import torch
from potential import Potential
from torch import Tensor, nn


class ForLammps(nn.Module):
    """Wraps the potential as a function of the vectors between neighbours."""

    def __init__(self, model: Potential) -> None:
        super().__init__()
        self.model = model

    def forward(self, species: Tensor, pairs: Tensor, vectors: Tensor) -> Tensor:
        """Return the energy of each atom, in eV.

        Args:
            species: `[atoms]` int64, the index of each atom's element in the metadata `elements`.
            pairs: `[pairs, 2]` int64, the atoms `(i, j)` within the cutoff, in both directions.
            vectors: `[pairs, 3]` float64, from `i` to `j` or to its periodic image, in Å.
        """
        graph = keyreduce.SparseGraph.from_edge_index(pairs.t(), species.shape[0])
        return self.model.atomic_energies(species, graph, vectors).squeeze(1)


def save_for_lammps(model: Potential, path: Path) -> None:
    """Compile the energies of the atoms, and the gradient of their sum by the vectors."""
    example = torch.zeros(7).long(), torch.zeros(20, 2).long(), torch.ones(20, 3).double()
    program = keyreduce.export_with_gradients(ForLammps(model), example, wrt=[2])
    metadata = {"cutoff": repr(model.cutoff), "elements": " ".join(model.symbols)}
    torch._inductor.aoti_compile_and_package(
        program, package_path=str(path), inductor_configs={"aot_inductor.metadata": metadata}
    )
