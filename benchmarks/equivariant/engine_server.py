"""Runs one frozen MACE, or the same model in Symmetrix-XL. Neither process imports torch."""

import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from harness.serving import serve
from water import water

from equivariant.moving_atoms import FLIGHT, LIQUID_STEP, MovingAtoms

ELEMENTS = {"water": [1, 8], "MgO": [8, 12], "alloy": [13, 22, 23, 24, 25, 26, 27, 28, 29, 42]}


def structure_of(material: str, size: int, rattle: float, seed: int) -> Atoms:
    """Return `size` molecules of water, or a rattled crystal of `size`³ cubic cells."""
    if material == "water":
        return water(size, seed)
    if material == "MgO":
        atoms: Atoms = bulk("MgO", "rocksalt", a=4.21, cubic=True).repeat(size)
    else:
        atoms = bulk("Ni", "fcc", a=3.7, cubic=True).repeat(size)
        atoms.numbers = np.random.default_rng(seed).choice(ELEMENTS[material], len(atoms))
    atoms.rattle(rattle, seed=seed + 1)
    return atoms


@cache
def _calculator(path: str, dtype: str) -> Any:
    if path.endswith(".json"):
        from symmetrix import Symmetrix

        return Symmetrix(path, dtype=dtype)
    from keyreduce_runtime import Potential

    return Potential.load(path).calculator()


@cache
def _moving(
    path: str, dtype: str, material: str, size: int, rattle: float, seed: int
) -> MovingAtoms:
    # A crystal keeps its degree of order while its atoms move.
    step_length = LIQUID_STEP if material == "water" else rattle / FLIGHT / 2
    atoms = structure_of(material, size, rattle, seed)
    return MovingAtoms(_calculator(path, dtype), atoms, seed, step_length)


def _kilobytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _peak_bytes(*workload: Any) -> int:
    """Return the most memory of the process during two steps. The second renews the list."""
    moving = _moving(*workload)
    # This forgets the peak of loading the model.
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(2):
        moving.atoms.get_forces()
        moving.atoms.positions += 1
    return _kilobytes("VmHWM") * 1024


def _new_crystals(path: str, compounds: list[list[int]]) -> dict[str, Any]:
    """Time one step on a rock salt of each pair of elements."""
    calculator, seconds = _calculator(path, ""), []
    for numbers in compounds:
        atoms = structure_of("MgO", 1, 0.1, 0)
        atoms.numbers, atoms.calc, start = numbers * 4, calculator, time.perf_counter()
        atoms.get_forces()
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "bytes": _kilobytes("VmHWM") * 1024}


if __name__ == "__main__":
    serve(
        {
            "versions": lambda: {"ase": version("ase")},
            "forces": lambda *workload: _moving(*workload).at(FLIGHT).tolist(),
            "seconds": lambda *workload: _moving(*workload).seconds(),
            "peak_bytes": _peak_bytes,
            "new_crystals": _new_crystals,
        }
    )
