"""The self-connection, which is a tensor product of the node features with scalar attributes:

    out[n, m, o] = Σ_uv x[n, m, u] · a[n, v] · W[u, v, o]

e3nn multiplies each node by one matrix per attribute v, of which there are 32 to 89. But the nodes
of a species have equal attributes, so one matrix per species that is present is enough.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .._reductions import by_index
from .._tracing import is_forward_mode_on, is_gradient_wanted, is_traced
from ._dense import Features, is_readable, shapes_of, summed, times, weights_of
from ._waits import is_captured


class _Species(NamedTuple):
    """The distinct rows of the attributes, as constants, and the row of each node among them."""

    attributes: Tensor
    row_of_node: Tensor


# What an earlier layer has found for the same tensor, which may have been edited since.
_EARLIER: Any = WeakIdKeyDictionary()


def _species_of(attributes: Tensor) -> _Species | None:
    """Group the nodes by the values of their attributes, or return `None` if that is no use."""
    if is_traced(attributes) or is_captured(attributes) or is_forward_mode_on():
        return None
    if attributes.dim() != 2 or attributes.numel() == 0:
        return None
    values = attributes.detach()
    guess: _Species | None = _EARLIER.get(attributes)
    if (
        guess is not None
        and guess.attributes.is_inference() == torch.is_inference_mode_enabled()
        and (guess.attributes.dtype, guess.attributes.device) == (values.dtype, values.device)
        and torch.equal(guess.attributes.index_select(0, guess.row_of_node), values)
    ):
        return guess
    species = _EARLIER[attributes] = _grouped(values)
    return species


def _grouped(values: Tensor) -> _Species | None:
    nodes, columns = (torch.arange(size, device=values.device) for size in values.shape)
    # Sorting one number per row is much faster than sorting the rows. The result is checked.
    keys, order = (values * (columns + 2).sqrt()).sum(1).sort()
    # Unlike `unique`, this needs no wait of its own. More species than columns fail the check.
    ranks = (keys.diff(prepend=keys[:1]) != 0).cumsum(0).clamp(max=len(columns) - 1)
    index = torch.empty_like(ranks).scatter_(0, order, ranks)
    rows = values[by_index(nodes, index, len(columns), "min")]
    count = int((ranks[-1] + 1) * (rows[index] == values).all())
    return _Species(rows[:count], index) if count > 0 else None


def _by_species(x: Tensor, species: _Species, matrices: Tensor) -> Tensor:
    """Multiply each node by its own among the `matrices`, which are `[u, species, o]`."""
    products = times(x, matrices.flatten(1)).unflatten(2, matrices.shape[1:])
    # Choosing whole rows is several times as fast as `gather`, which chooses single numbers.
    first = torch.arange(0, products.shape[:3].numel(), matrices.size(1), device=x.device)
    chosen = first.view(x.shape[:2]) + species.row_of_node.unsqueeze(1)
    return products.flatten(0, 2).index_select(0, chosen.flatten()).unflatten(0, x.shape[:2])


def _by_weights(x: Tensor, attributes: Tensor, grad: Tensor) -> Tensor:
    """Return Σ_nm x[n, m, u] · attributes[n, v] · grad[n, m, o]."""
    scaled = attributes[:, None, :, None] * grad.unsqueeze(2)
    return (x.flatten(0, 1).T @ scaled.flatten(2).flatten(0, 1)).unflatten(1, scaled.shape[2:])


class _Product(torch.autograd.Function):
    """The product where the attributes need gradients, with derivatives of every order.

    Each node has its own gradient by the attributes, which costs as much as e3nn's product. A pass
    that asks only for forces skips it. If it `is_transposed`, the product sums over o instead of u,
    which is the derivative by x.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        attributes: Tensor,
        weights: Tensor,
        species: _Species,
        matrices: Tensor,
        is_transposed: bool,
    ) -> Tensor:
        ctx.save_for_backward(x, attributes, weights)
        ctx.species, ctx.matrices, ctx.is_transposed = species, matrices, is_transposed
        return _by_species(x, species, matrices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, attributes, weights = ctx.saved_tensors
        species, matrices = ctx.species, ctx.matrices.permute(2, 1, 0)
        over_u, over_o = (grad, x) if ctx.is_transposed else (x, grad)
        by_x = by_attributes = by_weights = None
        if is_gradient_wanted(ctx, 0):
            if not torch.is_grad_enabled():
                by_x = _by_species(grad, species, matrices)
            elif is_traced(grad):
                formula = "nmu,nv,uvo->nmo" if ctx.is_transposed else "nmo,nv,uvo->nmu"
                by_x = torch.einsum(formula, grad, attributes, weights)
            else:
                by_x = _Product.apply(
                    grad, attributes, weights, species, matrices, not ctx.is_transposed
                )
        if is_gradient_wanted(ctx, 1):
            products = times(over_u, weights.flatten(1)).unflatten(2, weights.shape[1:])
            by_attributes = (products * over_o.unsqueeze(2)).sum((1, 3))
        if is_gradient_wanted(ctx, 2):
            if torch.is_grad_enabled():
                by_weights = _by_weights(over_u, attributes, over_o)
            else:
                # Nothing will differentiate this by the attributes, so it can go by species.
                one_hot = torch.nn.functional.one_hot(species.row_of_node).to(x.dtype)
                by_weights = species.attributes.T @ _by_weights(over_u, one_hot, over_o)
        return by_x, by_attributes, by_weights, None, None, None


def _product(x: Tensor, attributes: Tensor, species: _Species, weights: Tensor) -> Tensor:
    matrices = torch.bmm(species.attributes.expand(len(weights), -1, -1), weights)
    if attributes.requires_grad and torch.is_grad_enabled():
        return _Product.apply(x, attributes, weights, species, matrices.detach(), False)
    return _by_species(x, species, matrices)


def self_connection(module: Any, features: Features, attributes: Tensor) -> Features:
    """Apply an `e3nn.o3.FullyConnectedTensorProduct` of the features with the node attributes."""
    is_known = (
        is_readable(module, "e3nn.FullyConnectedTensorProduct")
        and shapes_of(module.irreps_in2) == [(attributes.size(-1), 1)]
        and module.internal_weights
        and module.weight_numel > 0
    )
    species = _species_of(attributes) if is_known else None
    if species is None:
        return Features(module(features.rows(), attributes))
    blocks, terms = features.blocks(shapes_of(module.irreps_in1)), []
    for one, weights in weights_of(module):
        x = blocks[one.i_in1]
        # The Clebsch-Gordan coefficients of a product with a scalar are δ / √components.
        x = x * (one.path_weight / x.size(1) ** 0.5)
        terms.append((one.i_out, _product(x, attributes, species, weights)))
    return summed(terms, module.irreps_out)
