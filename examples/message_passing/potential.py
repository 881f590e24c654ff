"""A small message-passing potential, in eV and Å, that TorchScript can compile."""

import math
from collections.abc import Sequence

import keyreduce
import torch
from ase.data import atomic_masses, atomic_numbers
from torch import Tensor, nn


class Interaction(nn.Module):
    """Each atom gathers its neighbours' features, filtered by their distance."""

    def __init__(self, basis: int, width: int) -> None:
        super().__init__()
        # Without a bias, a filter fades out at the cutoff as the basis does.
        self.filter = nn.Linear(basis, width, bias=False)
        self.update = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, graph: keyreduce.SparseGraph, features: Tensor, basis: Tensor) -> Tensor:
        """Give the atoms' next features."""
        messages = keyreduce.gspmm(graph, "mul", "sum", features, self.filter(basis))
        change: Tensor = self.update(messages)
        return features + change


class Potential(nn.Module):
    """The energy of each system. An engine reads `cutoff`, `symbols` and `masses` too."""

    centres: Tensor

    def __init__(self, symbols: Sequence[str], cutoff: float = 4.6, width: int = 16) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.symbols = list(symbols)
        self.masses = [float(atomic_masses[atomic_numbers[symbol]]) for symbol in symbols]
        self.register_buffer("centres", torch.linspace(1.6, cutoff, 8))
        self.embedding = nn.Embedding(len(symbols), width)
        self.layers = nn.ModuleList(Interaction(len(self.centres), width) for _ in range(2))
        self.readout = nn.Linear(width, 1)

    def forward(
        self,
        species: Tensor,
        systems: Tensor,
        positions: Tensor,
        cells: Tensor,
        pairs: Tensor,
        shifts: Tensor,
    ) -> Tensor:
        """Give `[systems]` energies.

        Args:
            species: `[atoms]` positions in `symbols`.
            systems: `[atoms]` rows of `cells`.
            positions: `[atoms, 3]`.
            cells: `[systems, 3, 3]`, with a cell vector in each row.
            pairs: `[pairs, 2]` atoms, each pair both ways round. Those beyond the cutoff count 0.
            shifts: `[pairs, 3]`: by how many cell vectors the second atom is moved.
        """
        graph = keyreduce.SparseGraph.from_edge_index(pairs.t(), positions.shape[0])
        own_cells = cells.index_select(0, systems.index_select(0, pairs[:, 0]))
        offsets = (shifts.to(cells.dtype).unsqueeze(2) * own_cells).sum(1)
        vectors = keyreduce.gsddmm(graph, "sub", positions, positions, "v", "u") + offsets
        distances = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        fade = torch.cos(distances.clamp(max=self.cutoff) * (math.pi / 2 / self.cutoff)) ** 3
        basis = fade * torch.exp(-2 * (distances - self.centres) ** 2)

        features = self.embedding(species)
        for layer in self.layers:
            features = layer(graph, features, basis)
        return keyreduce.by_key(self.readout(features), systems, 0)[0].squeeze(1)
