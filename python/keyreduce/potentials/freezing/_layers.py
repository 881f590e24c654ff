"""Reads the layers that act on each atom by itself. Every family of models is made of these.

A reader takes its numbers by calling the layer, in float64. It then compares what it has read with
the layer on random input, so a layer that does anything else is refused by its `name`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Sequential, functional

from ..._guard import class_of
from ._program import Program, Value, columns_of, refuse, scalar_columns

Function = Callable[[Tensor], Tensor]
# The weights `[1 or elements, channels, channels]` between pairs of blocks.
_Parts = dict[tuple[int, int], Tensor]

_ACTIVATIONS: dict[str, Function] = {
    "identity": lambda x: x,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "ssp": lambda x: functional.softplus(x) - 0.6931471805599453,
    "abs": torch.abs,
    "relu": torch.relu,
    "elu": functional.elu,
}


def agree(read: Tensor, own: Tensor) -> bool:
    """Return whether two results are equal, up to constants that a model holds in float32."""
    return read.shape == own.shape and bool((read - own).abs().max() <= 3e-7 * own.abs().max())


def require_agreement(name: str, read: Tensor, own: Tensor, expected: str) -> None:
    """Refuse a layer whose `own` result is not that of the numbers that were read from it."""
    if not own.isfinite().all():
        refuse(f"the layer '{name}' gives numbers that are not finite")
    if not agree(read, own):
        refuse(f"the layer '{name}' does not compute {expected}")


def require_class(name: str, module: Module, *classes: str) -> None:
    """Refuse a layer that is of none of the `classes`, each of which is a package and a name."""
    if class_of(module) not in classes:
        refuse(
            f"the layer '{name}' is a {class_of(module)}, which cannot be frozen. Its place takes "
            + " or ".join(classes)
        )


def add_embedding(program: Program, name: str, rows: Tensor, target: Value) -> None:
    """Add `rows[element]` to `target`."""
    for index, block in enumerate(target.blocks):
        if rows[:, block].any():
            if block.shape[1] > 1:
                refuse(f"the layer '{name}' adds a constant to features that are not scalars")
            program.add_layer("embedding", output=target, block=index, rows=rows[:, block[:, 0]])


def _add_parts(program: Program, parts: _Parts, source: Value, target: Value) -> None:
    listed = [{"from": a, "to": b, "weights": one} for (a, b), one in parts.items() if one.any()]
    by_element = any(len(one) > 1 for one in parts.values())
    program.add_layer("linear", input=source, output=target, by_element=by_element, parts=listed)


def _applied(parts: _Parts, rows: Tensor, source: Value, target: Value) -> Tensor:
    """Return the linear map of `rows`. Weights that depend on the element take a row for each."""
    result = rows.new_zeros(len(rows), target.width)
    for (a, b), weights in parts.items():
        result[:, target.blocks[b]] += weights.mT @ rows[:, source.blocks[a]]
    return result


def add_affine(
    program: Program, name: str, function: Function, source: Value, target: Value
) -> None:
    """Add `function(source)` to `target`. It must be an equivariant linear map, plus a constant."""
    bias = function(torch.zeros(1, source.width, dtype=torch.float64))
    if bias.shape != (1, target.width):
        refuse(f"the layer '{name}' gives {bias.shape[-1]} features, where {target.width} fit")
    # The first component of each channel stands for all of its components.
    firsts = torch.cat([block[:, 0] for block in source.blocks])
    responses = function(functional.one_hot(firsts, source.width).double()) - bias
    parts = {
        (a, b): own[None, :, to[:, 0]]
        for a, own in enumerate(responses.split([len(block) for block in source.blocks]))
        for b, to in enumerate(target.blocks)
        if source.blocks[a].shape[1] == to.shape[1]
    }
    rows = program.random(4, source.width)
    read = _applied(parts, rows, source, target) + bias
    require_agreement(name, read, function(rows), "an equivariant linear map")
    _add_parts(program, parts, source, target)
    add_embedding(program, name, bias.expand(len(program.elements), -1), target)


def _channels_within(block: Tensor, whole: Tensor) -> Tensor | None:
    """Return which channels of `whole` a block holds, or `None` if it is no part of that."""
    if not whole.numel() or not torch.isin(block[:, 0], whole[:, 0]).all():
        return None
    return (block[:, 0] - whole[0, 0]) // whole.shape[1]


def add_by_element(
    program: Program, name: str, product: Any, attributes: Tensor, source: Value, target: Value
) -> None:
    """Add `product(source, attributes[element])`, for a fully connected product with scalars.

    Calling it for every channel of every element would take minutes, so this reads its weights.
    """
    require_class(name, product, "e3nn.FullyConnectedTensorProduct")
    ins, operands, outs = map(
        columns_of, (product.irreps_in1, product.irreps_in2, product.irreps_out)
    )
    parts: _Parts = {}
    for instruction, stored in zip(product.instructions, product.weight_views(), strict=True):
        whole_in, whole_out = ins[instruction.i_in1], outs[instruction.i_out]
        own = attributes[:, operands[instruction.i_in2][:, 0]]
        factor = instruction.path_weight / whole_in.shape[1] ** 0.5
        weights = torch.einsum("ev,uvw->euw", own * factor, stored)
        for a, rows in enumerate(_channels_within(one, whole_in) for one in source.blocks):
            for b, columns in enumerate(_channels_within(one, whole_out) for one in target.blocks):
                if rows is not None and columns is not None:
                    parts[a, b] = parts.get((a, b), 0) + weights[:, rows][:, :, columns]
    features = program.random(len(attributes), source.width)
    read = _applied(parts, features, source, target)
    require_agreement(name, read, product(features, attributes), "a linear map for each element")
    _add_parts(program, parts, source, target)


def activation_of(name: str, function: Function, width: int, column: int = 0) -> tuple[str, float]:
    """Return which activation `function` applies to one column, and the factor on its result."""
    x = torch.linspace(-12, 12, 97, dtype=torch.float64)
    own = function(x.unsqueeze(1).expand(-1, width))[:, column]
    for kind, candidate in _ACTIVATIONS.items():
        factor = (own[-1] / candidate(x)[-1]).item()
        if agree(factor * candidate(x), own):
            return kind, factor
    refuse(f"the layer '{name}' has an activation that is none of {', '.join(_ACTIVATIONS)}")


def _add_gate_parts(
    program: Program,
    name: str,
    function: Function,
    parts: list[dict[str, Any]],
    source: Value,
    target: Value,
) -> None:
    rows = 2 * program.random(4, source.width)
    read = rows.new_zeros(len(rows), target.width)
    for part in parts:
        scalars = _ACTIVATIONS[part["activation"]](rows[:, source.blocks[part["scalars"]]])
        gated = rows[:, source.blocks[part["gated"]]] if "gated" in part else 1
        read[:, target.blocks[part["to"]]] = part["factor"] * scalars * gated
    require_agreement(name, read, function(rows), "the activations of its parts")
    program.add_layer("gate", input=source, output=target, parts=parts)


class Gate:
    """The gate of e3nn, or MACE's own. Its `input` has blocks of scalars, gates and the gated."""

    def __init__(self, program: Program, name: str, gate: Any) -> None:
        require_class(name, gate, "e3nn.Gate", "mace.GatedEquivariantBlock")
        self._program, self._name = program, name
        irreps = gate.irreps_scalars, gate.irreps_gates, gate.irreps_gated
        columns = torch.arange(gate.irreps_in.dim, dtype=torch.float64).unsqueeze(0)
        is_e3nn = class_of(gate) == "e3nn.Gate"
        parts = gate.sc(columns) if is_e3nn else columns.split([one.dim for one in irreps], 1)
        scalars, gates, gated = (part[0].long() for part in parts)
        scalar_blocks, _, gated_blocks = (
            [block for block in columns_of(one) if block.numel()] for one in irreps
        )
        self._scalars = len(scalar_blocks)
        self._results = [*scalar_blocks, *(block + len(scalars) for block in gated_blocks)]
        self.input = program.new_value(
            name,
            [
                *(scalars[block] for block in scalar_blocks),
                *gates.unsqueeze(1).split([len(block) for block in gated_blocks]),
                *(gated[block] for block in gated_blocks),
            ],
        )

    def add(self, function: Function) -> Value:
        """Add the layer, once all of its input is written. `function` calls the whole layer."""
        target = self._program.new_value(self._name, self._results)
        parts: list[dict[str, Any]] = []
        for index, block in enumerate(self._results):

            def among_ones(x: Tensor, column: Tensor = self.input.blocks[index][0]) -> Tensor:
                return function(x.new_ones(len(x), self.input.width).index_copy(1, column, x))

            kind, factor = activation_of(self._name, among_ones, 1, int(block[0, 0]))
            parts.append({"activation": kind, "factor": factor, "scalars": index, "to": index})
            if index >= self._scalars:
                parts[-1]["gated"] = index + len(self._results) - self._scalars
        _add_gate_parts(self._program, self._name, function, parts, self.input, target)
        return target


def network_steps(network: Any) -> Iterator[tuple[Function, bool]]:
    """Yield the affine maps and the other steps of a perceptron, and whether each has weights."""
    inner = getattr(network, "mlp", getattr(network, "net", network))
    steps: list[Any] = list(inner) if isinstance(inner, Sequential) else [inner]
    for step in steps:
        if class_of(step) == "e3nn._Layer" and (activation := step.act) is not None:
            # Such a layer is act(x @ weight), and both have constant factors.
            step.act = torch.nn.Identity()
            yield step, True
            step.act = activation
            yield activation, False
        else:
            yield step, next(step.parameters(), None) is not None


def add_perceptron(program: Program, name: str, network: Any, source: Value) -> Value:
    """Add a perceptron of scalars, and return its results."""
    for step, has_weights in network_steps(network):
        add = add_linear_to_scalars if has_weights else add_activation
        source = add(program, name, step, source)
    return source


def add_linear_to_scalars(program: Program, name: str, function: Function, source: Value) -> Value:
    """Add an affine map whose results are all scalars, and return those."""
    width = function(torch.zeros(1, source.width, dtype=torch.float64)).shape[1]
    target = program.new_value(name, scalar_columns(width))
    add_affine(program, name, function, source, target)
    return target


def add_activation(program: Program, name: str, function: Function, source: Value) -> Value:
    """Add one activation of a block of scalars, and return its results."""
    kind, factor = activation_of(name, function, source.width)
    target = program.new_value(name, source.blocks)
    parts = [{"activation": kind, "factor": factor, "scalars": 0, "to": 0}]
    _add_gate_parts(program, name, function, parts, source, target)
    return target


def add_scaled(program: Program, factors: Tensor, source: Value, target: Value) -> None:
    """Add `factors[element] * source` to a `target` with the same blocks."""
    program.add_layer("scale", input=source, output=target, factors=factors)


def scales_and_shifts(program: Program, name: str, function: Function) -> Iterable[Tensor]:
    """Return the two numbers per element of the map from a network's result to an energy.

    `function` takes one number for each element of the program, as `[elements, 1]`.
    """
    zeros = torch.zeros(len(program.elements), 1, dtype=torch.float64)
    shifts = function(zeros)
    # A large step keeps the digits of a small scale beside a large shift.
    scales = (function(zeros + 2.0**20) - shifts) / 2.0**20
    trial = program.random(*zeros.shape)
    require_agreement(name, scales * trial, function(trial) - shifts, "a scale and a shift")
    return scales.flatten(), shifts.flatten()
