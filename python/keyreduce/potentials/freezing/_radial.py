"""Describes the radial embedding and the radial networks. The evaluator fits their splines.

All lengths in the description are in units of the pair's cutoff.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ._layers import Function, activation_of, network_steps, require_agreement
from ._program import Exact, Program, refuse


def describe_embedding(
    program: Program, basis: dict[str, Any], envelope: dict[str, Any], **transform: Any
) -> None:
    """Set the input of all radial networks. docs/architecture-frozen.md lists the fields."""
    program.entries["radial"] = {"basis": basis, "envelope": {"is_last": False} | envelope}
    if transform:
        program.entries["radial"]["transform"] = transform


def bessel_basis(frequencies: Tensor, factor: float) -> dict[str, Any]:
    """Return the description of `factor * sin(frequencies * x) / x`."""
    return {"frequencies": Exact(frequencies.flatten()), "factor": factor}


def require_cutoff(name: str, own: float | Tensor, cutoff: float) -> None:
    """Refuse an envelope that does not end where the model's neighbour list does."""
    if abs(float(own) - cutoff) > 3e-7 * cutoff:
        refuse(f"the layer '{name}' has the cutoff {float(own):g}, but the model has {cutoff:g}")


def _affine(program: Program, name: str, function: Function, inputs: int) -> dict[str, Any]:
    bias = function(torch.zeros(1, inputs, dtype=torch.float64))[0]
    weights = function(torch.eye(inputs, dtype=torch.float64)) - bias
    rows = program.random(4, inputs)
    require_agreement(name, rows @ weights + bias, function(rows), "a perceptron")
    linear = {"activation": "identity", "factor": 1.0, "is_squared": False}
    return {"weights": weights, "bias": bias} | linear


def _dense_layers(
    program: Program, name: str, network: Module, inputs: int
) -> Iterator[dict[str, Any]]:
    """Each layer is an affine map, which a normalisation and an activation may follow."""
    layer: dict[str, Any] = {}
    for step, has_weights in network_steps(network):
        is_open = bool(layer) and layer["activation"] == "identity"
        if isinstance(step, torch.nn.LayerNorm) and is_open and "norm" not in layer:
            shifts = torch.zeros(inputs) if step.bias is None else step.bias
            gains = torch.ones(inputs) if step.weight is None else step.weight
            layer["norm"] = {"gains": Exact(gains), "shifts": Exact(shifts), "epsilon": step.eps}
        elif is_open and not has_weights:
            layer["activation"], layer["factor"] = activation_of(name, step, inputs)
            if layer["activation"] in ("relu", "abs", "elu"):
                refuse(f"the layer '{name}' must be smooth, and {layer['activation']} is not")
        else:
            layer = _affine(program, name, step, inputs)
            inputs = len(layer["bias"])
            yield layer


def read_network(
    program: Program,
    name: str,
    network: Module,
    elements: tuple[Tensor, Tensor] | None = None,
    is_density: bool = False,
) -> dict[str, Any]:
    """Return the description of a radial network.

    Args:
        program, name, network: The potential, the name of the layer, and the layer.
        elements: If given, the network's input is the radial embedding, the neighbour's row of the
            first tensor, and the centre's row of the second.
        is_density: Whether the result x becomes tanh(x²).
    """
    basis = program.entries["radial"]["basis"]
    widths = [len(basis.get("frequencies", basis.get("centres")).tensor)]
    widths += [rows.shape[1] for rows in elements or ()]
    layers = list(_dense_layers(program, name, network, sum(widths)))
    last, description = layers[-1], {}
    if last["activation"] != "identity" or "norm" in last:
        refuse(f"the layer '{name}' does not compute a perceptron whose last layer is linear")
    if is_density:
        last |= {"activation": "tanh", "is_squared": True}
    if elements is not None:
        layers[0]["weights"], *others = layers[0]["weights"].split(widths)
        for key, rows, weights in zip(("neighbour", "centre"), elements, others, strict=True):
            description[f"{key}_rows"] = Exact(rows @ weights)
    if is_density or (elements is not None and len(layers) == 1):
        matrix = torch.eye(len(last["bias"]) + 1, len(last["bias"]), dtype=torch.float64)
    else:
        matrix = torch.cat([last["weights"], layers.pop()["bias"].unsqueeze(0)])
    exact = [one | {"weights": Exact(one["weights"]), "bias": Exact(one["bias"])} for one in layers]
    return description | {"layers": exact, "matrix": matrix}
