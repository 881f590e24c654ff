"""The linear layers and gates around a convolution, in the kernel's layout.

e3nn keeps the components of a channel together, and transposes for every matrix product. The kernel
keeps the channels of a component together, and then a linear layer needs no transposition. Each
function here takes one of the model's modules, and calls it unless the guard allows otherwise.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._guard import is_plain, may_skip
from ..equivariant._e3nn import blocks_of as shapes_of

# `(channels, components)` for each block of some irreps.
Shapes = list[tuple[int, int]]


class Features:
    """Node features, in whichever of two forms was last asked for.

    The rows are e3nn's `[nodes, columns]`. The blocks are one tensor `[nodes, components,
    channels]` for each block of the irreps.
    """

    def __init__(self, rows: Tensor | None = None, blocks: Sequence[Tensor] = ()) -> None:
        self._rows, self._blocks = rows, list(blocks)

    @staticmethod
    def unpacked(packed: Tensor, shapes: Shapes) -> "Features":
        """Take rows in the kernel's layout. One `split` has a cheaper gradient than many slices."""
        parts = zip(packed.split([u * m for u, m in shapes], 1), shapes, strict=True)
        return Features(blocks=[part.unflatten(1, (m, u)) for part, (u, m) in parts])

    def packed(self, shapes: Shapes) -> Tensor:
        """Return rows in the kernel's layout."""
        return _joined([block.flatten(1) for block in self.blocks(shapes)], 1)

    def rows(self) -> Tensor:
        """Return the rows. Whoever gets them may edit them, so the blocks are forgotten."""
        if self._rows is None:
            self._rows = _joined([block.mT.flatten(1) for block in self._blocks], 1)
        self._blocks = []
        return self._rows

    def blocks(self, shapes: Shapes) -> list[Tensor]:
        """Return blocks of these `shapes`."""
        merged = _merged(self._blocks, shapes)
        if merged is None:
            parts = zip(self.rows().split([u * m for u, m in shapes], 1), shapes, strict=True)
            merged = [part.unflatten(1, shape).mT.contiguous() for part, shape in parts]
        self._blocks = merged
        return merged

    def scaled(self, factor: Tensor | float) -> "Features":
        """Multiply by one number, or by a column with one for each node."""
        if not self._blocks:
            return Features(self.rows() * factor)
        factor = factor.unsqueeze(-1) if isinstance(factor, Tensor) else factor
        return Features(blocks=[block * factor for block in self._blocks])

    def __add__(self, other: "Features") -> "Features":
        if not self._blocks:
            return Features(self.rows() + other.rows())
        others = other.blocks([(block.size(2), block.size(1)) for block in self._blocks])
        return Features(blocks=[a + b for a, b in zip(self._blocks, others, strict=True)])


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def _merged(blocks: list[Tensor], shapes: Shapes) -> list[Tensor] | None:
    """Join neighbouring blocks into those of `shapes`, as e3nn's `simplify` does, if they fit."""
    result, rest = [], blocks[::-1]
    for channels, components in shapes:
        parts: list[Tensor] = []
        missing = channels
        while rest and rest[-1].size(1) == components and (missing > 0 or not parts):
            parts.append(rest.pop())
            missing -= parts[-1].size(2)
        if missing != 0 or not parts:
            return None
        result.append(_joined(parts, 2))
    return None if rest else result


def is_readable(module: Module, name: str) -> bool:
    """Return whether `module` may be skipped, and has the Python attributes of its class."""
    return not isinstance(module, torch.jit.ScriptModule) and may_skip(module, name)


def weights_of(module: Any) -> list[tuple[Any, Tensor]]:
    """Return each instruction of an e3nn module with its weights."""
    sizes = [torch.Size(one.path_shape).numel() for one in module.instructions]
    parts = zip(module.instructions, module.weight.split(sizes), strict=True)
    return [(one, part.view(one.path_shape)) for one, part in parts]


def times(block: Tensor, matrix: Tensor) -> Tensor:
    """Mix the channels of a block by one matrix product. `@` may take one for each node instead."""
    return (block.flatten(0, 1) @ matrix).view(block.size(0), block.size(1), matrix.size(1))


def summed(terms: Sequence[tuple[int, Tensor]], irreps: Any) -> Features:
    """Add up the terms of each block of `irreps`. A term starts with its block's position."""
    blocks, like = [], terms[0][1]
    for position, (channels, components) in enumerate(shapes_of(irreps)):
        own = [term for target, term in terms if target == position]
        own = own or [like.new_zeros(like.size(0), components, channels)]
        blocks.append(sum(own[1:], own[0]))
    return Features(blocks=blocks)


def linear_map(module: Any) -> Callable[[Features], Features] | None:
    """Return an `e3nn.o3.Linear` without biases as a function, or `None` for any other module."""
    if (
        not is_readable(module, "e3nn.Linear")
        or module.bias_numel
        or not module.weight_numel
        or module.weight.shape != (module.weight_numel,)
    ):
        return None
    matrices = [(one, weights * one.path_weight) for one, weights in weights_of(module)]

    def apply(features: Features) -> Features:
        blocks = features.blocks(shapes_of(module.irreps_in))
        terms = [(one.i_out, times(blocks[one.i_in], matrix)) for one, matrix in matrices]
        return summed(terms, module.irreps_out)

    return apply


def linear(module: Module, features: Features) -> Features:
    """Apply a linear layer."""
    apply = linear_map(module)
    return Features(module(features.rows())) if apply is None else apply(features)


def gate(module: Any, features: Features) -> Tensor:
    """Apply a gate, and return rows."""
    if (
        not is_plain(module, "e3nn.Gate")
        or isinstance(module, torch.jit.ScriptModule)
        or not module.irreps_gates
        or not module.irreps_scalars
        or not may_skip(module.sc, "e3nn._Sortcut", parts=["e3nn.Extract"])
        or not may_skip(module.mul, "e3nn.ElementwiseTensorProduct")
    ):
        return module(features.rows())
    # The gate's input joins the scalars, the gates and the gated features, sorted by irrep.
    cut = module.sc.cut
    parts: list[Tensor] = []
    blocks = features.blocks(shapes_of(module.irreps_in))
    for block, (_, irrep) in zip(blocks, module.irreps_in, strict=True):
        sizes = [channels for channels, one in cut.irreps_in if one == irrep]
        # The gradient of a `split` is a `cat`. Of a single tensor, export gets its strides wrong.
        parts += [block] if len(sizes) == 1 else block.split(sizes, 2)
    scalars, gates, gated = ([parts[at] for at in chosen] for chosen in cut.instructions)
    active = module.act_scalars(torch.cat(scalars, 2).squeeze(1))
    factors = module.act_gates(torch.cat(gates, 2).squeeze(1))
    pairs = zip(gated, factors.split([block.size(2) for block in gated], 1), strict=True)
    scaled = [block * factor.unsqueeze(1) for block, factor in pairs]
    return Features(blocks=[active.unsqueeze(1), *scaled]).rows()
