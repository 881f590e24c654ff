"""MACE's product basis."""

from typing import Any

import torch
from torch import Tensor

from .._guard import may_skip
from .._tracing import is_traced, is_transformed
from ..equivariant import Polynomial
from ._coefficients import Coefficients
from ._replacement import Replacement, random_for
from ._waits import is_captured


def one_hot_species(attributes: Tensor) -> Tensor | None:
    """Return the species of each node, or `None` where the rows are mixtures or need gradients."""
    if attributes.requires_grad and torch.is_grad_enabled():
        return None
    species = attributes.argmax(1)
    one_hot = torch.zeros_like(attributes).scatter(1, species.unsqueeze(1), 1.0)
    if not torch.jit.is_scripting():
        # `torch.jit.trace` would drop the assertion below.
        if is_transformed(attributes) or torch.jit.is_tracing():
            return None
        if is_traced(attributes) or is_captured(attributes):
            message = "keyreduce.accelerate: a traced model needs one-hot node attributes"
            torch._assert_async((one_hot == attributes).all(), message)
            return species
    return species if torch.equal(one_hot, attributes) else None


def _tensors_of(contraction: Any) -> list[Tensor]:
    """Return the coefficients of one block of the result, from the highest degree down."""
    return [getattr(contraction, f"U_matrix_{n}") for n in range(contraction.correlation, 0, -1)]


def _components_of(linear: Tensor) -> int:
    """Return the components of a block. A scalar's coefficients have no dimension for its one."""
    return 1 if linear.dim() == 2 else linear.size(0)


def _polynomial_of(contractions: list[Any]) -> list[Tensor]:
    """Return one polynomial for all blocks of the result, which then share their monomials."""
    components, coefficients = [_components_of(one.U_matrix_1) for one in contractions], []
    for block, contraction in enumerate(contractions):
        before, after = sum(components[:block]), sum(components[block + 1 :])
        for tensor in _tensors_of(contraction):
            own = tensor.unsqueeze(0) if contraction.U_matrix_1.dim() == 2 else tensor
            coefficients.append(
                torch.nn.functional.pad(own, (0, 0) * (own.dim() - 1) + (before, after))
            )
    return Polynomial(coefficients).tensors()


def _current_polynomial(layer: Any) -> list[Tensor]:
    """Return the layer's polynomial, or an empty list if its children must be called."""
    if not may_skip(layer.contractions, "torch.ModuleList", parts=["mace.Contraction"]):
        return []
    contractions = list(layer.contractions.children())
    sources = [tensor for one in contractions for tensor in _tensors_of(one)]
    shapes = [tuple(tensor.shape) for tensor in sources]
    return layer.polynomial.current(shapes, sources, lambda: _polynomial_of(contractions))


class Contraction(Replacement, replaces=("mace.SymmetricContraction",)):
    """A symmetric contraction."""

    is_fused = True

    @staticmethod
    def additions(layer: Any, **options: Any) -> dict[str, Any]:
        return {"polynomial": Coefficients()}

    @staticmethod
    def example(layer: Any) -> Tensor:
        species, _, channels = next(one for one in layer.parameters() if one.dim() == 3).shape
        features = random_for(layer, 3, channels, sum(irrep.dim for _, irrep in layer.irreps_in))
        return layer(features, random_for(layer, 3, species))

    def read_coefficients(self) -> None:
        _current_polynomial(self)

    def __prepare_scriptable__(self: Any) -> Any:
        contractions = self.contractions.children() if _current_polynomial(self) else []
        self.polynomial.prepare_script([t for one in contractions for t in _tensors_of(one)])
        return self

    def forward(self: Any, x: Tensor, y: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            polynomial = self.polynomial()
        else:
            # MACE's `simplify` traces the layer with symbols in the place of tensors.
            polynomial = _current_polynomial(self) if isinstance(x, Tensor) else []
        if len(polynomial) == 0:
            return self.stock_forward(x, y)
        parts: list[Tensor] = []
        components: list[int] = []
        for contraction in self.contractions:
            components.append(_components_of(contraction.U_matrix_1))
            parts.append(contraction.weights_max)
            for lower in contraction.weights:
                parts.append(lower)
        weights = torch.cat(parts, 1)
        # A GPU would have to wait to learn that the rows are one-hot, so it takes them as mixtures.
        species = one_hot_species(y) if y.is_cpu or is_traced(y) else None
        if species is None:
            weights, species = (
                torch.tensordot(y, weights, 1),
                torch.arange(y.size(0), device=y.device),
            )
        out = torch.ops.reduce.contract(polynomial, x, weights, species)
        return torch.cat([block.flatten(1) for block in out.split(components, 2)], 1)
