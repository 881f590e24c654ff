"""Steps on a box of water. As a program, it serves the peers of frozen potentials.

The peers get a process of their own, because they run with glibc's allocator tuned, and because one
of them may come from an earlier release.
"""

import copy
import warnings
from functools import cache
from typing import Any

import keyreduce
import torch
from harness.serving import serve
from potentials import NequIP, SevenNet
from water import water

from equivariant.moving_atoms import FLIGHT, LIQUID_STEP, MovingAtoms


class Steps(MovingAtoms):
    """A box of water whose atoms move between the calls of a calculator."""

    def __init__(self, calculator: Any, molecules: int, seed: int) -> None:
        super().__init__(calculator, water(molecules, seed), seed, LIQUID_STEP)


@cache
def model_of(name: str) -> Any:
    """Return a trained SevenNet, or one of NequIP's presets."""
    return SevenNet.model(name) if name.startswith("7net") else NequIP.model(name)


@cache
def _peer(name: str, has_tables: bool, molecules: int, seed: int) -> Steps:
    model = copy.deepcopy(model_of(name))
    package = SevenNet() if name.startswith("7net") else NequIP()
    model = keyreduce.accelerate(model, tabulate=True) if has_tables else model
    return Steps(package.calculator(model), molecules, seed)


def _seconds(threads: int, *peer: Any) -> float:
    torch.set_num_threads(threads)
    return _peer(*peer).seconds()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(
        {
            "versions": lambda: {"keyreduce": keyreduce.__version__},
            "seconds": _seconds,
            "forces": lambda *peer: _peer(*peer).at(FLIGHT).tolist(),
        }
    )
