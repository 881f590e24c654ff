"""Reads MACE's symmetric contraction as a list of monomials."""

from typing import Any

import torch
from torch import Tensor

from ._layers import Function, require_agreement, require_class
from ._program import Program, Value, columns_of


def _monomials_of(coefficients: Tensor, degree: int, inputs: int) -> tuple[Tensor, Tensor]:
    """Return the terms `[output, *factors]` of a tensor U, and each path's coefficient in them.

    The order of the factors does not matter, so all entries with the same ones become one term.
    """
    coefficients = coefficients.reshape(-1, *[inputs] * degree, coefficients.shape[-1])
    entries = coefficients.any(-1).nonzero()
    ordered = torch.cat([entries[:, :1], entries[:, 1:].sort().values], 1)
    terms, term_of_entry = ordered.unique(dim=0, return_inverse=True)
    mixing = coefficients.new_zeros(len(terms), coefficients.shape[-1])
    mixing.index_add_(0, term_of_entry, coefficients[entries.unbind(1)])
    # What is left where entries cancel is the rounding of U, which may once have been float32.
    mixing = mixing.where(mixing.abs() > 2e-7 * coefficients.abs().max(), 0)
    return terms[mixing.any(1)], mixing[mixing.any(1)]


def add_contraction(
    program: Program, name: str, layer: Any, attributes: Tensor, reshape: Function, source: Value
) -> Value:
    """Add `layer(reshape(source), attributes[element])`, and return its result.

    `attributes` has a single row if the weights do not depend on the element.
    """
    require_class(name, layer, "mace.SymmetricContraction")
    target = program.new_value(name, columns_of(layer.irreps_out))
    inputs = sum(block.shape[1] for block in source.blocks)
    terms: list[list[int]] = []
    mixings, weights, first = [], [], 0
    for contraction, block in zip(layer.contractions, target.blocks, strict=True):
        degrees = range(contraction.correlation, 0, -1)
        stored = contraction.weights_max, *contraction.weights
        for degree, own in zip(degrees, stored, strict=True):
            listed, mixing = _monomials_of(contraction.U_tensors(degree), degree, inputs)
            terms += [[first + output, *factors] for output, *factors in listed.tolist()]
            mixings.append(mixing)
            weights.append(torch.tensordot(attributes, own, 1))
        first += block.shape[1]
    mixing, all_weights = torch.block_diag(*mixings), torch.cat(weights, 1)

    # Every element has the same terms, so a few stand for all.
    some = slice(None, None, -(-len(attributes) // 3))
    rows = program.random(len(attributes[some]), source.width)
    components = rows[:, torch.cat(source.blocks, 1)]
    sums = components.new_zeros(*components.shape[:2], first)
    for (output, *factors), own in zip(terms, (mixing @ all_weights[some]).unbind(1), strict=True):
        sums[..., output] += own * components[..., factors].prod(2)
    read = rows.new_zeros(len(rows), target.width)
    read[:, torch.cat(target.blocks, 1)] = sums
    require_agreement(name, read, layer(reshape(rows), attributes[some]), "a symmetric contraction")
    program.add_layer(
        "contraction",
        input=source,
        output=target,
        by_element=len(attributes) > 1,
        terms=terms,
        mixing=mixing,
        weights=all_weights,
    )
    return target
