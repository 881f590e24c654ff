"""The adapter for MACE's product basis."""

from typing import Any

import torch
from mace.modules.symmetric_contraction import SymmetricContraction
from torch import Tensor

from ..equivariant import Polynomial
from ._edges import is_traced
from ._replacement import Constants, Replacement, Report, random_for


def one_hot_species(attributes: Tensor) -> Tensor | None:
    """Return the species of each node, or `None` where the rows are mixtures or need gradients."""
    if attributes.requires_grad and torch.is_grad_enabled():
        return None
    species = attributes.argmax(1)
    one_hot = torch.zeros_like(attributes).scatter(1, species.unsqueeze(1), 1.0)
    if not torch.jit.is_scripting():
        if is_traced(attributes):
            message = "keyreduce.accelerate: a traced model needs one-hot node attributes"
            torch._assert_async((one_hot == attributes).all(), message)
            return species
    return species if torch.equal(one_hot, attributes) else None


class Contraction(Replacement, SymmetricContraction):  # type: ignore[misc]
    """One polynomial gives all blocks of the result, which then share their monomials."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        parts: list[Tensor] = []
        for contraction in self.contractions:
            parts.append(contraction.weights_max)
            for lower in contraction.weights:
                parts.append(lower)
        weights = torch.cat(parts, 1)
        species = one_hot_species(y)
        if species is None:
            weights, species = torch.tensordot(y, weights, 1), torch.arange(len(y), device=y.device)
        out = torch.ops.reduce.contract(self.polynomial(), x, weights, species)
        return torch.cat([block.flatten(1) for block in out.split(self.components, 2)], 1)

    @torch.jit.unused
    def derive_constants(self) -> None:
        coefficients = []
        for block, contraction in enumerate(self.contractions):
            before, after = sum(self.components[:block]), sum(self.components[block + 1 :])
            for degree in range(contraction.correlation, 0, -1):
                # The tensor of a scalar result has no dimension for its one component.
                own = contraction.U_tensors(degree)
                own = own.reshape(self.components[block], *own.shape[-degree - 1 :])
                padding = (0, 0) * (degree + 1) + (before, after)
                coefficients.append(torch.nn.functional.pad(own, padding))
        self.polynomial = Constants(Polynomial(coefficients).tensors())


def _example(module: Any) -> Tensor:
    first = module.contractions[0]
    species, _, channels = first.weights_max.shape
    features = random_for(module, 3, channels, first.coupling_irreps.dim)
    return module(features, random_for(module, 3, species))  # type: ignore[no-any-return]


def replace_contraction(module: Any, report: Report) -> None:
    """Replace one `SymmetricContraction`."""
    components = [irrep.dim for _, irrep in module.irreps_out]
    report.replace(module, Contraction, _example, polynomial=Constants([]), components=components)
