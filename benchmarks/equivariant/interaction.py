"""A whole interaction layer, as e3nn computes it and as `accelerate` does.

It needs no model package, which a GPU machine may lack. Its design is NequIP's, and its fast form
calls the same parts as a layer that `accelerate` has replaced.
"""

from typing import Any, NamedTuple

import torch
from keyreduce.potentials import _dense, _interaction
from keyreduce.potentials._origins import Origin
from keyreduce.potentials._self_connection import self_connection
from keyreduce.potentials._tables import RadialFunction
from keyreduce.potentials._tiles import Edges
from torch import Tensor

from equivariant.layers import layer_of

CUTOFF, BASIS, ELEMENTS = 5.0, 8, 8


class Atoms(NamedTuple):
    """Random atoms of two elements. Every edge has its reverse, and is shorter than the cutoff."""

    positions: Tensor
    features: Tensor
    species: Tensor
    src: Tensor
    dst: Tensor


def random_edges(count: int, neighbours: int) -> tuple[Tensor, Tensor]:
    """Return the sources and the sorted destinations of edges that all have their reverse."""
    own = torch.randint(count, (count * neighbours // 2,))
    other = (own + torch.randint(1, count, own.shape)) % count
    dst, order = torch.cat([own, other]).sort()
    return torch.cat([other, own])[order], dst


def embedding_of(distances: Tensor) -> Tensor:
    """Return the input of a radial network."""
    share = distances[:, None] / CUTOFF
    return (share * torch.arange(BASIS, device=share.device)).cos() * (1 - share) ** 2


class _Function(RadialFunction):
    def breaks(self) -> list[float]:
        return [CUTOFF]

    def inputs(self, distances: Tensor, pair: tuple[int, int]) -> tuple[Tensor, None]:
        return embedding_of(distances), None


class Interaction(torch.nn.Module):
    """A linear layer, the convolution, a second linear layer, the self-connection and the gate."""

    def __init__(self, channels: int) -> None:
        from e3nn import nn, o3

        super().__init__()
        scalars, gated = f"{channels}x0e", f"{channels}x1o + {channels}x2e"
        self.irreps: Any = o3.Irreps(f"{scalars} + {gated}")
        self.gate = nn.Gate(scalars, [torch.tanh], f"{2 * channels}x0e", [torch.sigmoid], gated)
        self.product = layer_of(str(self.irreps), 2)
        self.before = o3.Linear(self.irreps, self.irreps)
        self.after = o3.Linear(self.product.irreps_out, self.gate.irreps_in)
        self.skip = o3.FullyConnectedTensorProduct(
            self.irreps, f"{ELEMENTS}x0e", self.gate.irreps_in
        )
        self.harmonics = o3.SphericalHarmonics(self.product.irreps_in2, True, "component")
        sizes = [BASIS, 64, 64, self.product.weight_numel]
        self.radial = nn.FullyConnectedNet(sizes, torch.nn.functional.silu)
        self.fused = _interaction.Interaction(self.product)
        self.function: RadialFunction | None = None

    def tabulate(self) -> None:
        """Make `accelerated` take its weights from a radial table."""
        self.eval().function = _Function(self.radial)

    def random_atoms(self, count: int, neighbours: int) -> Atoms:
        """Return atoms on the layer's device, with that many edges each on average."""
        edges = random_edges(count, neighbours)
        parts = (
            torch.rand(count, 3) * CUTOFF / 2,
            torch.randn(count, self.irreps.dim),
            torch.randint(2, (count,)),
            *edges,
        )
        return Atoms(*(part.to(self.before.weight.device) for part in parts))

    def stock(self, atoms: Atoms) -> Tensor:
        """Return the new features, as the model packages compute them."""
        vectors, elements, scale = self._inputs_of(atoms)
        mixed = (self.before(atoms.features) * scale).index_select(0, atoms.src)
        weights = self.radial(embedding_of(vectors.norm(dim=1)))
        messages = self.product(mixed, self.harmonics(vectors), weights)
        sums = messages.new_zeros(len(elements), messages.shape[1]).index_add(
            0, atoms.dst, messages
        )
        out: Tensor = self.gate(self.after(sums) + self.skip(atoms.features, elements))
        return out

    def accelerated(self, atoms: Atoms) -> Tensor:
        """Return the same features by keyreduce, with the graph built anew."""
        vectors, elements, scale = self._inputs_of(atoms)
        distances, features = vectors.norm(dim=1), _dense.Features(atoms.features)
        edges = Edges(torch.stack([atoms.src, atoms.dst]), 0, self.harmonics(vectors))
        radial = _interaction.Radial(
            self.radial, embedding_of(distances), None, self.function, Origin((), distances)
        )
        mixed = _dense.linear(self.before, features).scaled(scale)
        out = self.fused.convolve(
            self.fused.product(self.product), mixed, edges, radial, self.after
        )
        return _dense.gate(self.gate, out + self_connection(self.skip, features, elements))

    def forces(self, atoms: Atoms, accelerated: bool, create_graph: bool = False) -> list[Tensor]:
        """Return the new features, and the gradient of their squared norm by the positions."""
        atoms = atoms._replace(positions=atoms.positions.detach().requires_grad_())
        out = self.accelerated(atoms) if accelerated else self.stock(atoms)
        energy = out.square().sum()
        return [
            out.detach(),
            *torch.autograd.grad(energy, atoms.positions, create_graph=create_graph),
        ]

    @staticmethod
    def _inputs_of(atoms: Atoms) -> tuple[Tensor, Tensor, float]:
        ends = (atoms.positions.index_select(0, ids) for ids in (atoms.dst, atoms.src))
        elements = torch.nn.functional.one_hot(atoms.species, ELEMENTS).to(atoms.features.dtype)
        return torch.sub(*ends), elements, (len(elements) / len(atoms.src)) ** 0.5
