"""Faster forms of the dense layers around a convolution, which take most of what time is left.

Each function takes one of the package's modules, and computes what that module would. A module of
another class than expected, or one with hooks, is simply called. None of this is TorchScript.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._reductions import by_index
from ..equivariant import _e3nn
from ._edges import is_traced, rounded_up

# Features as one tensor `[nodes, components, channels]` for each block of their irreps. A linear
# layer is then one matrix product per block, and needs no transposition.
Blocks = list[Tensor]

# Below this many multiplications, preparing oneDNN for a new size costs more than it gains.
_LEAST_FOR_ONEDNN = 1 << 25


def is_unmodified(module: Module, package: str, name: str) -> bool:
    """Return whether `module` has exactly that class, and calling it runs only its `forward`."""
    kind = type(module)
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_hooks
    is_known = kind.__name__ == name and kind.__module__.startswith(f"{package}.")
    return is_known and not any(hooks) and "forward" not in vars(module)


def blocks_of(rows: Tensor, irreps: Any, layout: str = "mul_ir") -> Blocks:
    """Cut `rows` into blocks. The gradient of one `split` costs less than that of many slices."""
    shapes = _e3nn.blocks_of(irreps)
    parts = zip(rows.split([u * m for u, m in shapes], 1), shapes, strict=True)
    if layout == "mul_ir":
        return [part.unflatten(1, shape).mT.contiguous() for part, shape in parts]
    return [part.unflatten(1, shape[::-1]) for part, shape in parts]


def rows_of(blocks: Blocks, layout: str = "mul_ir") -> Tensor:
    """Undo `blocks_of`."""
    parts = [(one.mT if layout == "mul_ir" else one).flatten(1) for one in blocks]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def regrouped(blocks: Blocks, irreps: Any) -> Blocks:
    """Join neighbouring blocks into those of `irreps`, as e3nn's `simplify` does."""
    result, rest = [], iter(blocks)
    for channels, _ in irreps:
        parts = [next(rest)]
        while sum(part.shape[2] for part in parts) < channels:
            parts.append(next(rest))
        result.append(parts[0] if len(parts) == 1 else torch.cat(parts, 2))
    return result


def _summed(terms: Sequence[tuple[int, Tensor]], irreps: Any, like: Tensor) -> Blocks:
    """Add up the terms of each block of `irreps`. A term starts with its block's position."""
    result = []
    for position, (channels, irrep) in enumerate(irreps):
        own = [term for target, term in terms if target == position]
        own = own or [like.new_zeros(like.shape[0], irrep.dim, channels)]
        result.append(sum(own[1:], own[0]))
    return result


def _weights_of(module: Any) -> list[tuple[Any, Tensor]]:
    """Return each instruction of an e3nn module with its weights."""
    sizes = [torch.Size(one.path_shape).numel() for one in module.instructions]
    parts = zip(module.instructions, module.weight.split(sizes), strict=True)
    return [(one, part.view(one.path_shape)) for one, part in parts]


def linear(module: Any, blocks: Blocks) -> Blocks:
    """Apply an `e3nn.o3.Linear`."""
    if not is_unmodified(module, "e3nn", "Linear") or module.bias_numel or module.weight.dim() != 1:
        return blocks_of(module(rows_of(blocks)), module.irreps_out)
    terms = [
        (one.i_out, blocks[one.i_in] @ (weights * one.path_weight))
        for one, weights in _weights_of(module)
    ]
    return _summed(terms, module.irreps_out, blocks[0])


def gate(module: Any, blocks: Blocks) -> Tensor:
    """Apply an `e3nn.nn.Gate`, and return rows in e3nn's layout."""
    if (
        not is_unmodified(module, "e3nn", "Gate")
        or not module.irreps_gates
        or not module.irreps_scalars
    ):
        return module(rows_of(blocks))  # type: ignore[no-any-return]
    # The gate's input joins the scalars, the gates and the gated features, sorted by irrep.
    cut = module.sc.cut
    parts: Blocks = []
    for block, (_, irrep) in zip(blocks, module.irreps_in, strict=True):
        sizes = [channels for channels, one in cut.irreps_in if one == irrep]
        # The gradient of a `split` is a `cat`. Of a single tensor, export gets its strides wrong.
        parts += [block] if len(sizes) == 1 else block.split(sizes, 2)
    scalars, gates, gated = ([parts[at] for at in chosen] for chosen in cut.instructions)
    factors = module.act_gates(rows_of(gates)).split([block.shape[2] for block in gated], 1)
    scaled = [block * one.unsqueeze(1) for block, one in zip(gated, factors, strict=True)]
    return rows_of([module.act_scalars(rows_of(scalars)).unsqueeze(1), *scaled])


class Species(NamedTuple):
    """The attributes of the species that are present, and the row of each node among them."""

    attributes: Tensor
    row_of_node: Tensor


def species_of(attributes: Tensor, species: Tensor | None) -> Species | None:
    """Group `attributes`, which must be a function of `species`, or return `None` if it is no use.

    The gradient of a species' attributes all goes to one of its nodes.
    """
    if species is None or is_traced(attributes):
        return None
    present, index = species.unique(return_inverse=True)
    if not 0 < 2 * len(present) <= attributes.shape[1]:
        return None
    nodes = torch.arange(len(index), device=index.device)
    first = by_index(nodes, index, len(present), "min")
    return Species(attributes[first], index)


def self_connection(
    module: Any, blocks: Blocks, attributes: Tensor, species: Species | None
) -> Blocks:
    """Apply an `e3nn.o3.FullyConnectedTensorProduct` of the features with scalar attributes.

    That is a linear layer whose matrix depends on the species. e3nn multiplies each node by one
    matrix per attribute, of which there are 32 to 89. Here it is one matrix per species present.
    """
    is_known = is_unmodified(module, "e3nn", "FullyConnectedTensorProduct")
    if species is None or not is_known or len(module.irreps_in2) != 1 or module.irreps_in2.lmax:
        return blocks_of(module(rows_of(blocks), attributes), module.irreps_out)
    terms, count = [], len(species.attributes)
    for one, weights in _weights_of(module):
        features = blocks[one.i_in1]
        nodes, components, _ = features.shape
        # The Clebsch-Gordan coefficients of a product with a scalar are δ / √components.
        scaled = species.attributes * (one.path_weight / components**0.5)
        matrices = torch.bmm(scaled.expand(len(weights), -1, -1), weights)
        products = (features @ matrices.flatten(1)).unflatten(2, (count, -1))
        chosen = species.row_of_node.view(-1, 1, 1, 1).expand(
            nodes, components, 1, weights.shape[2]
        )
        terms.append((one.i_out, products.gather(2, chosen).squeeze(2)))
    return _summed(terms, module.irreps_out, blocks[0])


def radial_network(network: Any, rows: Tensor) -> Tensor:
    """Apply NequIP's `ScalarMLPFunction` or e3nn's `FullyConnectedNet`.

    The last matrix product is much the largest. As a 1x1 convolution it runs in oneDNN instead of
    MKL, which is up to twice as fast on AMD processors.
    """
    is_nequip = is_unmodified(network, "nequip", "ScalarMLPFunction")
    layers = network.mlp if is_nequip else network
    is_known = is_unmodified(layers, "e3nn", "FullyConnectedNet") or is_unmodified(
        layers, "torch", "Sequential"
    )
    is_suited = rows.is_cpu and rows.dtype == torch.float32
    if is_known and is_suited and not is_traced(rows) and not torch.is_autocast_enabled("cpu"):
        *hidden, last = layers
        weights = _matrix_of(last)
        is_round = len(rows) == rounded_up(len(rows))
        if weights is not None and is_round and len(rows) * weights.numel() >= _LEAST_FOR_ONEDNN:
            for layer in hidden:
                rows = layer(rows)
            # A matrix is an image of one column, with its channels last.
            image = rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
            out = torch.nn.functional.conv2d(image, weights.T[:, :, None, None])
            return out.permute(0, 2, 3, 1).reshape(len(rows), -1)
    return network(rows)  # type: ignore[no-any-return]


def _matrix_of(layer: Any) -> Tensor | None:
    """Return the matrix of a layer that is nothing but a matrix product."""
    if is_unmodified(layer, "nequip", "ScalarLinearLayer") and layer.bias is None:
        return layer.weight * layer.alpha  # type: ignore[no-any-return]
    if is_unmodified(layer, "e3nn", "_Layer") and layer.act is None:
        return layer.weight / (layer.h_in * layer.var_in / layer.var_out) ** 0.5  # type: ignore[no-any-return]
    return None
