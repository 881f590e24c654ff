"""Reads the repulsion of two nuclei. spmm/potential/layers/screened_coulomb.hpp has its formula."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ._layers import require_agreement
from ._program import Exact, Program


class Repulsion(NamedTuple):
    """The last three have an entry for each `[centre, neighbour]`."""

    power: float
    weights: Tensor
    decays: Tensor
    strengths: Tensor
    screenings: Tensor
    cutoffs: Tensor


def add_repulsion(
    program: Program,
    name: str,
    numbers: Repulsion,
    layer: Callable[[Tensor, Tensor], Tensor],
    factor: float = 1.0,
) -> None:
    """Add `factor` times a repulsion.

    The packages have some of the `numbers` in their code, and not in the model. They are therefore
    compared with `layer(edges, lengths)`, which gives the energies of one atom of each element.
    `edges` holds a row of centres and a row of neighbours.
    """
    p, weights, decays, strengths, screenings, cutoffs = numbers
    centres = torch.arange(len(program.elements))
    pairs = centres, centres.roll(1)
    x = torch.linspace(0.3, 0.6, len(centres), dtype=torch.float64)
    r = x * cutoffs[pairs]
    envelope = 1 - x**p * (1 + p * (1 - x) + p * (p + 1) / 2 * (1 - x) ** 2)
    read = strengths[pairs] / r * (-(screenings[pairs] * r).outer(decays)).exp().mv(weights)
    own = layer(torch.stack(pairs), r).flatten()
    require_agreement(name, read * envelope, own, "the repulsion of Ziegler, Biersack and Littmark")
    fields = numbers._replace(strengths=factor * strengths)._asdict()
    exact = {key: Exact(one) if torch.is_tensor(one) else one for key, one in fields.items()}
    program.add_layer("screened_coulomb", **exact)
