"""A frozen potential as a calculator of ASE."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator

from ._potential import Potential

# The rows and the columns of a 3 x 3 tensor, in ASE's order xx, yy, zz, yz, xz, xy.
_ROWS, _COLUMNS = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


class PotentialCalculator(Calculator):
    """`Potential.calculator` makes it. One evaluation gives all of its properties."""

    implemented_properties = [  # noqa: RUF012
        "energy",
        "free_energy",
        "energies",
        "forces",
        "stress",
        "stresses",
    ]

    def __init__(self, potential: Potential) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.potential = potential

    def check_state(self, atoms: Atoms, tol: float = 0) -> list[str]:
        """Name what has changed. ASE's own comparison takes as long as a small cell's forces."""
        if self.atoms is None:
            return ["positions", "numbers", "cell", "pbc"]
        pairs = (
            ("positions", atoms.positions, self.atoms.positions),
            ("numbers", atoms.numbers, self.atoms.numbers),
            ("cell", atoms.cell.array, self.atoms.cell.array),
            ("pbc", atoms.pbc, self.atoms.pbc),
        )
        return [name for name, new, old in pairs if new.tobytes() != old.tobytes()]

    def calculate(
        self, atoms: Atoms | None = None, properties: Any = None, system_changes: Any = None
    ) -> None:
        """Fill `results`."""
        self.results = {}
        self.atoms = own = self.atoms if atoms is None else atoms.copy()
        if own is None:
            raise ValueError("keyreduce.Potential: the calculator has no atoms")
        result = self.potential.compute(own.numbers, own.positions, own.cell.array, own.pbc)
        volume = abs(np.linalg.det(own.cell.array))
        twice = result.virials[:, _ROWS, _COLUMNS] + result.virials[:, _COLUMNS, _ROWS]
        self.results = {
            "energy": result.energy,
            "free_energy": result.energy,
            "energies": result.energies,
            "forces": result.forces,
            "stress": result.stress,
            "stresses": twice * (-0.5 / volume if result.stress.any() else 0),
        }

    def _get_name(self) -> str:
        return "keyreduce"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            Potential.calculator,
            (self.potential,),
            {"atoms": self.atoms, "results": self.results},
        )
