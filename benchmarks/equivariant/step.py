"""A whole step of a small potential, from the positions to the energy, the forces and the virial.

Its design is MACE's: two layers, each a convolution followed by a contraction. Its fast form uses
only the public names of keyreduce, and its stock form only e3nn and torch. It therefore needs no
model package, which a GPU machine may lack.
"""

import copy
from typing import Literal, NamedTuple

import keyreduce
import torch
from keyreduce import equivariant
from torch import Tensor

from equivariant.interaction import BASIS, CUTOFF, ELEMENTS, embedding_of, random_edges
from equivariant.layers import layer_of

# Which code computes the layers: e3nn and torch, or keyreduce with or without radial tables.
Form = Literal["stock", "exact", "tables"]
# The components of a channel up to l = 2, which a contraction takes, and its paths of each degree.
_COMPONENTS, _PATHS = 9, 2


class Structure(NamedTuple):
    """Random atoms. Every edge has its reverse, and is shorter than the cutoff."""

    positions: Tensor
    species: Tensor
    src: Tensor
    dst: Tensor


class _Edges(NamedTuple):
    """What the layers of a step share."""

    graph: keyreduce.SparseGraph | None
    harmonics: Tensor
    distances: Tensor


class _Layer(torch.nn.Module):
    """Takes features of `irreps` to the first `out` components of each channel."""

    def __init__(self, irreps: str, channels: int, out: int) -> None:
        from e3nn import nn, o3

        super().__init__()
        self.channels, self.product = channels, layer_of(irreps, 2)
        self.linear = o3.Linear(
            self.product.irreps_out, " + ".join(f"{channels}x{ir}" for ir in ("0e", "1o", "2e"))
        )
        sizes = [BASIS, 64, self.product.weight_numel]
        self.radial = nn.FullyConnectedNet(sizes, torch.nn.functional.silu)
        # The kernels know no group theory, so random sparse coefficients serve as well as MACE's.
        shapes = [(out, *[_COMPONENTS] * degree, _PATHS) for degree in (1, 2, 3)]
        dense = [torch.randn(one) * (torch.rand(one) < 3.0 ** (2 - len(one))) for one in shapes]
        self.dense = torch.nn.ParameterList(torch.nn.Parameter(one / 3, False) for one in dense)
        self.weights = torch.nn.Parameter(torch.randn(ELEMENTS, 3 * _PATHS, channels))

        network = copy.deepcopy(self.radial).double()
        table = equivariant.RadialTable.fit(lambda r: network(embedding_of(r)), 0, CUTOFF)
        self.table = keyreduce.Buffers(table.tensors())
        self.paths = keyreduce.Buffers(equivariant.TensorProduct.from_e3nn(self.product).tensors())
        self.polynomial = keyreduce.Buffers(equivariant.Polynomial(list(self.dense)).tensors())

    def forward(self, x: Tensor, atoms: Structure, edges: _Edges, form: Form) -> Tensor:
        scale = len(x) / len(atoms.src)
        blocks = self.linear(self._convolved(x * scale, atoms, edges, form))
        blocks = blocks.split([self.channels * size for size in (1, 3, 5)], 1)
        x = torch.cat([block.unflatten(1, (self.channels, -1)) for block in blocks], 2)
        if form == "stock":
            out = self._contracted_densely(x, atoms.species)
        else:
            polynomial = equivariant.Polynomial.from_tensors(self.polynomial())
            out = equivariant.contract(polynomial, x, self.weights, atoms.species)
        return torch.cat([out[:, :, 0], out[:, :, 1:].flatten(1)], 1)

    def _convolved(self, x: Tensor, atoms: Structure, edges: _Edges, form: Form) -> Tensor:
        graph, y, distances = edges
        if graph is None:
            weights = self.radial(embedding_of(distances))
            messages: Tensor = self.product(x.index_select(0, atoms.src), y, weights)
            return messages.new_zeros(len(x), messages.shape[1]).index_add(0, atoms.dst, messages)
        product = equivariant.TensorProduct.from_tensors(self.paths())
        if form == "tables":
            table = equivariant.RadialTable.from_tensors(self.table())
            return equivariant.convolve_radial(graph, product, x, y, distances, table)
        return equivariant.convolve(graph, product, x, y, self.radial(embedding_of(distances)))

    def _contracted_densely(self, x: Tensor, species: Tensor) -> Tensor:
        """Evaluate the polynomial by Horner's rule, as MACE does."""
        weights = self.weights.index_select(0, species).split(_PATHS, 1)
        out = torch.einsum(
            "kijlp,nupl->nukij", self.dense[2], weights[2].mT[..., None] * x[:, :, None]
        )
        for degree in 1, 0:
            out = out + torch.einsum("...p,npu->nu...", self.dense[degree], weights[degree])
            out = torch.einsum("nu...i,nui->nu...", out, x)
        return out


class Potential(torch.nn.Module):
    """An embedding of the elements, two layers, and a linear readout."""

    def __init__(self, channels: int) -> None:
        from e3nn import o3

        super().__init__()
        scalars = f"{channels}x0e"
        self.elements = torch.nn.Parameter(torch.randn(ELEMENTS, channels))
        self.harmonics = o3.SphericalHarmonics([0, 1, 2], True, "component")
        self.layers = torch.nn.ModuleList(
            [_Layer(scalars, channels, 4), _Layer(f"{scalars} + {channels}x1o", channels, 1)]
        )
        self.readout = torch.nn.Parameter(torch.randn(channels))

    def random_structure(self, count: int, neighbours: int) -> Structure:
        """Return atoms on the potential's device, with that many edges each on average."""
        positions, species = torch.rand(count, 3) * CUTOFF / 2, torch.randint(ELEMENTS, (count,))
        parts = positions, species, *random_edges(count, neighbours)
        return Structure(*(part.to(self.readout.device) for part in parts))

    def step(self, atoms: Structure, form: Form, create_graph: bool = False) -> list[Tensor]:
        """Return the energy, the forces and the virial. The fast forms build their graph anew."""
        positions, nodes = atoms.positions.detach().requires_grad_(), len(atoms.positions)
        vectors = positions.index_select(0, atoms.dst) - positions.index_select(0, atoms.src)
        graph = None
        if form != "stock":
            graph = keyreduce.SparseGraph((nodes, nodes), atoms.src, atoms.dst)
        edges = _Edges(graph, self.harmonics(vectors), vectors.norm(dim=1))
        x = self.elements.index_select(0, atoms.species)
        for layer in self.layers:
            x = layer(x, atoms, edges, form)
        energy = (x @ self.readout).sum()
        by_positions, by_vectors = torch.autograd.grad(
            energy, (positions, vectors), create_graph=create_graph
        )
        return [energy.detach(), -by_positions, -vectors.detach().T @ by_vectors]
