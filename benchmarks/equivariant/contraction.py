"""`contract` beside MACE's own symmetric contraction. It needs the package mace-torch."""

import copy
from functools import partial
from typing import Any

import keyreduce
import potentials  # noqa: F401 (It enables TorchScript, which mace needs.)
import torch
from e3nn.o3 import Irreps
from harness.report import OURS, Target, compare
from mace.modules.symmetric_contraction import SymmetricContraction
from torch import Tensor

from equivariant.layers import LAYERS

NODES, CHANNELS, ELEMENTS = 200, 128, 89


def _by_features(module: Any, features: Tensor, species: Tensor, upstream: Tensor) -> list[Tensor]:
    out = module(features, species)
    return [out.detach(), *torch.autograd.grad(out, features, upstream)]


def _trained(module: Any, features: Tensor, species: Tensor, upstream: Tensor) -> list[Tensor]:
    out = module(features, species)
    (first,) = torch.autograd.grad(out, features, upstream, create_graph=True)
    leaves = [features, *module.parameters()]
    return list(torch.autograd.grad([out, first], leaves, [upstream, features.detach()]))


def beside_mace(scale: float, seconds: float) -> None:
    """Time the first product basis of each size of MACE-MP-0, as `accelerate` calls it."""
    nodes = max(round(NODES * scale), 1)
    inputs = Irreps.spherical_harmonics(3) * CHANNELS
    for name in "MACE small", "MACE medium", "MACE large":
        outputs = Irreps(LAYERS[name][0])
        stock = SymmetricContraction(inputs.sort()[0].simplify(), outputs, 3, num_elements=ELEMENTS)
        modules = {OURS: keyreduce.accelerate(copy.deepcopy(stock)), "MACE": stock}
        arguments = (
            torch.randn(nodes, CHANNELS, 16, requires_grad=True),
            torch.eye(ELEMENTS)[torch.randint(ELEMENTS, (nodes,))],
            torch.randn(nodes, outputs.dim),
        )
        for title, run, target in (
            ("with the gradient of the features", _by_features, 25),
            ("with both gradients and second derivatives", _trained, 15),
        ):
            compare(
                f"contract: {name}, {title}",
                {who: [partial(run, module, *arguments)] for who, module in modules.items()},
                [Target("MACE", at_least=target)],
                seconds,
                relative_to_largest=True,
            )
