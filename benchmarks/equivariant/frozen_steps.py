"""Times the steps of an ASE calculator. As a program, it serves the peers of frozen potentials.

The peers get a process of their own, because they run with glibc's allocator tuned, and because one
of them may come from an earlier release.
"""

import copy
import time
import warnings
from functools import cache
from typing import Any

import keyreduce
import numpy as np
import torch
from harness.remote import serve
from potentials import NequIP, SevenNet
from water import water

# A turn takes at least this long, so that waking the threads and filling the caches do not count.
_TURN_SECONDS = 0.2
# The atoms fly straight for this many steps, and then back. That renews a list about as often as
# dynamics at 300 K with steps of 0.5 fs does.
FLIGHT, _STEP_LENGTH = 20, 0.008


class Steps:
    """A box of water whose atoms move between the calls of a calculator."""

    def __init__(self, calculator: Any, molecules: int, seed: int) -> None:
        self.atoms = water(molecules, seed)
        self.atoms.calc = calculator
        self._start = self.atoms.get_positions()
        self._moves = np.random.default_rng(seed).normal(0, _STEP_LENGTH, self._start.shape)
        self._count = 0

    def at(self, step: int) -> Any:
        """Compute the energy, the forces and the stress at this step, and return the forces."""
        self.atoms.positions = self._start + self._moves * abs(step % (2 * FLIGHT) - FLIGHT)
        forces = self.atoms.get_forces()
        self.atoms.get_potential_energy()
        self.atoms.get_stress()
        return forces

    def __call__(self) -> None:
        self._count += 1
        self.at(self._count)

    def seconds(self) -> float:
        """Take one turn, and return the mean time of its steps."""
        start, first = time.perf_counter(), self._count
        while (elapsed := time.perf_counter() - start) < _TURN_SECONDS:
            self()
        return elapsed / (self._count - first)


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
