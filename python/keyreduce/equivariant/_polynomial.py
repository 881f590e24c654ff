"""The symmetric contraction. It compiles under TorchScript."""

import torch
from torch import Tensor

from .._arguments import Device, check_class, check_types
from .._stored import moved, sent_in_one_piece, to_cpu, to_cuda


@sent_in_one_piece
class Polynomial:
    """The constant part of a symmetric contraction: MACE's product basis, as a table.

    It is a TorchScript class. To keep one in a module, use `Buffers(polynomial.tensors())`.

    Args:
        coefficients: Dense tensors `[out components, in components (n times), paths]`, each of any
            degree n from 1 to 8. They need not be symmetric. They are constants, kept in float64.
    """

    def __init__(self, coefficients: list[Tensor], _stored: list[Tensor] | None = None) -> None:
        # TorchScript can create an object only through __init__, so loading needs this argument.
        if _stored is None:
            if not torch.jit.is_scripting():
                check_types("equivariant.Polynomial", {"coefficients": coefficients})
            tensors: list[Tensor] = torch.ops.reduce._polynomial(coefficients)
        else:
            tensors = torch.ops.reduce._polynomial_load(_stored)
        self._tensors = tensors

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "Polynomial":
        """Restore it from the result of `tensors()`, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("equivariant.Polynomial.from_tensors", {"tensors": tensors})
        return Polynomial(tensors, tensors)

    def tensors(self) -> list[Tensor]:
        """Return the stored form. Its layout is private, and versioned."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "Polynomial":
        """Return the same polynomial on `device`. `non_blocking` is as for a tensor."""
        tensors = moved("equivariant.Polynomial.to", self._tensors, device, non_blocking)
        return Polynomial(tensors, tensors)

    cpu = to_cpu
    cuda = to_cuda

    @torch.jit.unused
    def __repr__(self) -> str:
        # The order is that of torch_ops/equivariant/polynomial_format.hpp.
        _, inputs, outputs, paths, degree, _, _, terms = map(len, self._tensors)
        return (
            f"Polynomial(in_components={inputs}, out_components={outputs}, paths={paths}, "
            f"degree={degree}, terms={terms}, device={self._tensors[0].device})"
        )


def contract(polynomial: Polynomial, features: Tensor, weights: Tensor, species: Tensor) -> Tensor:
    """Evaluate a polynomial of each node's features, channel by channel.

    The sum is over the tensors `t` of the polynomial and their paths `p`:

        out[n, u, k] += weights[species[n], p, u] · Σ_i coefficients[t][k, i₁, i₂, …, p]
                        · features[n, u, i₁] · features[n, u, i₂] ⋯

    Args:
        polynomial: The coefficients.
        features: `[nodes, channels, in components]`.
        weights: `[species, all paths, channels]`, with the paths of each tensor in turn.
        species: An integer for each node.

    Returns:
        `[nodes, channels, out components]`.
    """
    if not torch.jit.is_scripting():
        name = "equivariant.contract"
        check_class(name, "polynomial", polynomial, Polynomial)
        check_types(name, {"features": features, "weights": weights, "species": species})
    result: Tensor = torch.ops.reduce.contract(polynomial._tensors, features, weights, species)
    return result
