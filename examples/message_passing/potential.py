"""A small message-passing potential, in eV and Å, that TorchScript can compile."""

import math
from collections.abc import Sequence

import keyreduce
import torch
from ase.data import atomic_masses, atomic_numbers
from torch import Tensor, nn


class Interaction(nn.Module):
    """A continuous-filter convolution: message[i] = Σ filter(distance[i, j]) * features[j]."""

    def __init__(self, basis: int, width: int) -> None:
        super().__init__()
        # The filter has no bias, so that it reaches zero at the cutoff, as the radial basis does.
        self.filter = nn.Linear(basis, width, bias=False)
        self.update = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, graph: keyreduce.SparseGraph, features: Tensor, basis: Tensor) -> Tensor:
        """Return the atoms' next features."""
        messages = keyreduce.gspmm(graph, "mul", "sum", features, self.filter(basis))
        change: Tensor = self.update(messages)
        return features + change


class Potential(nn.Module):
    """Predicts the energy of each system. An engine also reads `cutoff`, `symbols` and `masses`."""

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
        """Return the energies, with the shape `[systems]`.

        Args:
            species: `[atoms]`, the index of each atom's element in `symbols`.
            systems: `[atoms]`, the index of each atom's system in `cells`.
            positions: `[atoms, 3]`, in Å.
            cells: `[systems, 3, 3]`, with a cell vector in each row.
            pairs: `[pairs, 2]`, the indices of neighbouring atoms. Each pair appears in both
                directions. A pair beyond the cutoff contributes nothing.
            shifts: `[pairs, 3]`, the number of each cell vector to add to a pair's second atom.
        """
        graph = keyreduce.SparseGraph.from_edge_index(pairs.t(), positions.shape[0])
        # Inductor would add up the gradient of `cells[...]` in an order that varies between runs.
        by_system = keyreduce.Plan.from_index(systems.index_select(0, pairs[:, 0]), cells.shape[0])
        pair_cells = by_system.broadcast(cells)
        offsets = (shifts.to(cells.dtype).unsqueeze(2) * pair_cells).sum(1)
        vectors = keyreduce.gsddmm(graph, "sub", positions, positions, "v", "u") + offsets
        energies = self.atomic_energies(species, graph, vectors)
        return keyreduce.by_key(energies, systems, 0)[0].squeeze(1)

    def atomic_energies(
        self, species: Tensor, graph: keyreduce.SparseGraph, vectors: Tensor
    ) -> Tensor:
        """Return the energies `[atoms, 1]`, given the vector along each edge of the graph."""
        distances = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        envelope = torch.cos(distances.clamp(max=self.cutoff) * (math.pi / 2 / self.cutoff)) ** 3
        basis = envelope * torch.exp(-2 * (distances - self.centres) ** 2)

        features = self.embedding(species)
        for layer in self.layers:
            features = layer(graph, features, basis)
        energies: Tensor = self.readout(features)
        return energies
