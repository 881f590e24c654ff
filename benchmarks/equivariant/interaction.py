"""A whole interaction layer, as e3nn computes it and as `accelerate` does.

It needs no model package, which a GPU machine may lack. Its design is NequIP's, and its fast form
calls the same parts as the adapters of `accelerate`, in the same order.
"""

from typing import Any, NamedTuple

import torch
from keyreduce._accelerate import _dense
from keyreduce._accelerate._convolution import FusedConvolution
from keyreduce._accelerate._edges import edges_of, paired_edges_of, per_pair
from keyreduce._accelerate._tables import RadialFunction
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


class _Radial(RadialFunction):
    def __init__(self, weights: int) -> None:
        from e3nn.nn import FullyConnectedNet

        super().__init__()
        self.cutoff = CUTOFF
        self.network = FullyConnectedNet([BASIS, 64, 64, weights], torch.nn.functional.silu)

    def embedding(self, distances: Tensor) -> Tensor:
        share = distances[:, None] / CUTOFF
        return (share * torch.arange(BASIS, device=share.device)).cos() * (1 - share) ** 2

    def forward(self, distances: Tensor, pairs: Tensor) -> Tensor:
        weights: Tensor = self.network(self.embedding(distances))
        return weights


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
        self.radial = _Radial(self.product.weight_numel)
        self.fused = FusedConvolution()
        self.fused.take_coefficients(self.product, "ir_mul")

    def tabulate(self) -> None:
        """Make `accelerated` take its weights from a radial table."""
        self.eval().fused.radial.start(self.radial)

    def random_atoms(self, count: int, neighbours: int) -> Atoms:
        """Return atoms on the layer's device, with that many edges each on average."""
        own = torch.randint(count, (count * neighbours // 2,))
        other = (own + torch.randint(1, count, own.shape)) % count
        dst, order = torch.cat([own, other]).sort()
        parts = (
            torch.rand(count, 3) * CUTOFF / 2,
            torch.randn(count, self.irreps.dim),
            torch.randint(2, (count,)),
            torch.cat([other, own])[order],
            dst,
        )
        return Atoms(*(part.to(self.before.weight.device) for part in parts))

    def stock(self, atoms: Atoms) -> Tensor:
        """Return the new features, as the model packages compute them."""
        vectors, elements, scale = self._inputs_of(atoms)
        mixed = (self.before(atoms.features) * scale).index_select(0, atoms.src)
        weights = self.radial.network(self.radial.embedding(vectors.norm(dim=1)))
        messages = self.product(mixed, self.harmonics(vectors), weights)
        sums = messages.new_zeros(len(elements), messages.shape[1]).index_add(
            0, atoms.dst, messages
        )
        out: Tensor = self.gate(self.after(sums) + self.skip(atoms.features, elements))
        return out

    def accelerated(self, atoms: Atoms) -> Tensor:
        """Return the same features by keyreduce, with the graph built anew."""
        vectors, elements, scale = self._inputs_of(atoms)
        distances, harmonics = vectors.norm(dim=1), self.harmonics(vectors)
        features = _dense.blocks_of(atoms.features, self.irreps)
        mixed = _dense.rows_of(_dense.linear(self.before, features), "ir_mul") * scale
        if self.fused.radial.is_ready(distances, None):
            edges = edges_of(atoms.src, atoms.dst, len(elements))
            sums = self.fused.tabulated(edges, mixed, harmonics, distances)
        else:
            edges = paired_edges_of(atoms.src, atoms.dst, len(elements), vectors)
            embedding = per_pair(edges, self.radial.embedding(distances))
            weights = _dense.radial_network(self.radial.network, embedding)
            sums = self.fused(edges, mixed, harmonics, weights)
        out = _dense.linear(self.after, _dense.blocks_of(sums, self.product.irreps_out, "ir_mul"))
        species = _dense.species_of(elements, atoms.species)
        skipped = _dense.self_connection(self.skip, features, elements, species)
        return _dense.gate(self.gate, [a + b for a, b in zip(out, skipped, strict=True)])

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
