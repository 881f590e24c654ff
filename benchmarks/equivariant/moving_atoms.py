"""Times the steps of an ASE calculator. It needs no torch."""

import time
from typing import Any

import numpy as np
from ase import Atoms

# A turn takes at least this long, so that waking the threads and filling the caches do not count.
_TURN_SECONDS = 0.2
# The atoms fly straight for this many steps, and then back. In a liquid, that renews a list about
# as often as dynamics at 300 K with steps of 0.5 fs does.
FLIGHT, LIQUID_STEP = 20, 0.008


class MovingAtoms:
    """A structure whose atoms move by about `step_length` between the calls of a calculator."""

    def __init__(self, calculator: Any, atoms: Atoms, seed: int, step_length: float) -> None:
        self.atoms = atoms
        self.atoms.calc = calculator
        self._start = self.atoms.get_positions()
        self._moves = np.random.default_rng(seed).normal(0, step_length, self._start.shape)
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
