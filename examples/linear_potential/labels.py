"""Reference energies, forces and stresses: all from the file, or all from EMT."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import emt
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray
from structures import InputError

Array = NDArray[np.float64]

# Matched without regard to case.
ENERGY_KEYS = ("energy", "ref_energy", "dft_energy", "total_energy", "totenergy")
FORCES_KEYS = ("forces", "force", "ref_forces", "ref_force", "dft_forces", "dft_force")


@dataclass(frozen=True)
class Sample:
    """A structure with reference or predicted labels."""

    atoms: Atoms
    energy: float
    forces: Array  # [atoms, 3]
    stress: Array | None  # [6], in Voigt order; only for structures periodic in all directions


def emt_labels(structures: Sequence[Atoms]) -> list[Sample]:
    """Label structures with ASE's effective medium theory, in eV and Å."""
    missing = {symbol for atoms in structures for symbol in atoms.symbols} - set(emt.parameters)
    if missing:
        raise InputError(
            f"EMT has no parameters for {', '.join(sorted(missing))} (only for "
            f"{', '.join(emt.parameters)}), so the file must give energies and forces"
        )
    samples = []
    for atoms in structures:
        # Asking the calculator, not the atoms, keeps constraints from zeroing forces.
        calculator = emt.EMT()
        energy, forces = calculator.get_potential_energy(atoms), calculator.get_forces(atoms)
        stress = calculator.get_stress(atoms) if atoms.pbc.all() else None
        samples.append(Sample(atoms, float(energy), forces, stress))
    return samples


def label_keys(
    structures: Sequence[Atoms], energy_key: str | None = None, forces_key: str | None = None
) -> tuple[str, str] | None:
    """Return the names of the file's energies and forces, or None if it has no sign of either."""
    names = sorted({name for atoms in structures for name in _fields(atoms)})
    energy_key = energy_key or _only_match(names, ENERGY_KEYS, "--energy-key")
    forces_key = forces_key or _only_match(names, FORCES_KEYS, "--forces-key")
    if energy_key in names and forces_key in names:
        return energy_key, forces_key
    suspects = [name for name in names if "energ" in name.lower() or "force" in name.lower()]
    if not (energy_key or forces_key or suspects):
        return None
    what, key = ("forces", forces_key) if energy_key in names else ("energy", energy_key)
    raise InputError(
        f"found no {repr(key) if key else what} among the file's fields ({', '.join(names)}); "
        f"name the field with --{what}-key, or pass --emt to ignore the file's labels"
    )


def file_labels(structures: Sequence[Atoms], energy_key: str, forces_key: str) -> list[Sample]:
    """Take the labels stored with the structures. Each must have an energy and forces."""
    samples = []
    for number, atoms in enumerate(structures, 1):
        fields = _fields(atoms)
        if len(atoms) == 1:  # Data sets often omit a lone atom's force, which is zero.
            fields.setdefault(forces_key, np.zeros((1, 3)))
        try:
            energy = _numbers(fields, energy_key, (), (1,)).item()
            forces = _numbers(fields, forces_key, (len(atoms), 3))
            stress = _stress(atoms, fields, energy_key) if atoms.pbc.all() else None
        except InputError as error:
            raise InputError(f"structure {number}: {error}") from None
        samples.append(Sample(atoms, energy, forces, stress))
    return samples


def _fields(atoms: Atoms) -> dict[str, Any]:
    """Merge the three places where ASE's readers leave labels."""
    return {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}


def _only_match(names: Sequence[str], spellings: Sequence[str], option: str) -> str | None:
    matches = [name for name in names if name.lower() in spellings]
    if len(matches) > 1:
        raise InputError(f"the file has {' and '.join(matches)}; choose one with {option}")
    return matches[0] if matches else None


def _numbers(fields: dict[str, Any], key: str, *shapes: tuple[int, ...]) -> Array:
    if key not in fields:
        raise InputError(f"{key!r} is missing; label every structure, or pass --emt")
    value = np.asarray(fields[key])
    if value.dtype.kind not in "iuf":  # A key without a value reads as True.
        raise InputError(f"{key!r} is not numeric: {str(fields[key])[:40]!r}")
    if value.shape not in shapes:
        raise InputError(f"{key!r} has shape {value.shape}, expected {shapes[0]}")
    if not np.isfinite(value).all():
        raise InputError(f"{key!r} is not finite")
    return value.astype(np.float64)


def _stress(atoms: Atoms, fields: dict[str, Any], energy_key: str) -> Array | None:
    """Find the stress of the calculation that gave the energy: REF_stress for REF_energy."""
    prefix = energy_key.lower().removesuffix("energy")
    if prefix in ("free_", "total_", "tot"):
        prefix = ""
    names = {name.lower(): name for name in fields}
    for kind, factor in (("stress", 1.0), ("virial", -1.0 / atoms.get_volume())):
        if key := names.get(prefix + kind):
            value = _numbers(fields, key, (6,), (9,), (3, 3))
            if value.size == 9:
                value = full_3x3_to_voigt_6_stress(value.reshape(3, 3))
            return np.asarray(factor * value)
    return None
