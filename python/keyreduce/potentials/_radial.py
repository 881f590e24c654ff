"""A radial network as its hidden layers and its last matrix, which is much the largest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, functional

from .._guard import all_within, class_of, is_plain, is_unmodified, package_of
from ._onednn import wide_product

_Stage = Callable[[Tensor], Tensor]
_PACKAGES = "e3nn", "sevenn", "nequip", "mace"
# The modules of torch that act on each number alone, and have no state.
_ACTIVATIONS = tuple(
    f"torch.{name}" for name in ("Identity", "SiLU", "Mish", "GELU", "Tanh", "Sigmoid", "Softplus")
)
_OTHER_LAYERS = tuple(
    f"torch.{name}"
    for name in ("Linear", "LayerNorm", "Sequential", "ModuleList", "ParameterList", "GraphModule")
)


def is_pure(module: Module) -> bool:
    """Return whether each row of the module's result depends on that row of its input alone.

    That is known for the packages' own radial modules, and not for any code of the user's.
    """

    def is_known(part: Module) -> bool:
        name = class_of(part)
        functions = [one for key, one in vars(part).items() if callable(one) and key != "forward"]
        return (
            (name.split(".")[0] in _PACKAGES or name in _ACTIVATIONS or name in _OTHER_LAYERS)
            and is_unmodified(part)
            and all(package_of(function) in (*_PACKAGES, "torch") for function in functions)
        )

    return is_known(module) and all_within(module, is_known)


class Network(NamedTuple):
    """The weights are `hidden(inputs, factor) @ matrix`.

    It keeps the parameters as they were when it was made, so it may run again in a backward pass.
    """

    stages: list[_Stage]
    matrix: Tensor

    def hidden(self, rows: Tensor, factor: Tensor | None = None) -> Tensor:
        """Return the last hidden layer, times a `factor` per row."""
        for stage in self.stages:
            rows = stage(rows)
        return rows if factor is None else rows * factor

    def weights(
        self, rows: Tensor, factor: Tensor | None = None, *, is_round: bool = False
    ) -> Tensor:
        """Return the weights. `is_round` says that the number of rows is one of few that occur."""
        rows = self.hidden(rows, factor)
        return wide_product(rows, self.matrix) if is_round else rows @ self.matrix


@dataclass
class _Affine:
    matrix: Tensor
    bias: Tensor | None

    def __call__(self, rows: Tensor) -> Tensor:
        return (
            rows @ self.matrix if self.bias is None else torch.addmm(self.bias, rows, self.matrix)
        )


def _copied(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()


def _stages_of(layer: Any) -> list[_Stage] | None:
    """Return a pure module as a list of functions, or `None` if it has a layer of another kind."""
    name = class_of(layer)
    if name in ("e3nn.FullyConnectedNet", "torch.Sequential"):
        parts = [_stages_of(child) for _, child in layer._modules.items()]
        return None if None in parts else [stage for part in parts for stage in part or ()]
    if name in ("nequip.ScalarMLPFunction", "mace.RadialMLP"):
        return _stages_of(layer.mlp if name.startswith("nequip") else layer.net)
    if name == "e3nn._Layer":
        scale, act = (layer.h_in * layer.var_in) ** -0.5, layer.act
        if act is None:
            return [_Affine(layer.weight * (scale * layer.var_out**0.5), None)]
        is_stateless = isinstance(act, Module) and not list(act.parameters())
        stages: list[_Stage] = [_Affine(layer.weight * scale, None), act]
        return stages if is_stateless and layer.var_out == 1 else None
    if name == "nequip.ScalarLinearLayer":
        return [_Affine(layer.weight * layer.alpha, _copied(layer.bias))]
    if name == "torch.Linear":
        return [_Affine(layer.weight.T.clone(), _copied(layer.bias))]
    if name == "torch.LayerNorm":
        scale, shift = _copied(layer.weight), _copied(layer.bias)
        shape, eps = layer.normalized_shape, layer.eps
        return [
            partial(
                functional.layer_norm, normalized_shape=shape, weight=scale, bias=shift, eps=eps
            )
        ]
    return [layer] if is_plain(layer, *_ACTIVATIONS, "nequip.ShiftedSoftplus") else None


def network_of(module: Module) -> Network | None:
    """Take a radial network apart, or return `None` if it must be called."""
    stages = _stages_of(module) if is_pure(module) else None
    if not stages or not isinstance(last := stages[-1], _Affine):
        return None
    if last.bias is None:
        return Network(stages[:-1], last.matrix)
    # The bias becomes one more row of the matrix, for one more column of ones.
    with_ones = partial(functional.pad, pad=(0, 1), value=1.0)
    return Network([*stages[:-1], with_ones], torch.cat([last.matrix, last.bias[None]]))
