"""Reference energies, forces and stresses, which come from the file or from a potential."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import emt
from ase.calculators.calculator import Calculator
from ase.calculators.lj import LennardJones
from ase.data import covalent_radii
from ase.stress import full_3x3_to_voigt_6_stress
from declared_units import label_unit_fault
from numpy.typing import NDArray
from structures import InputError

Array = NDArray[np.float64]

# These names are matched without regard to letter case.
ENERGY_KEYS = ("energy", "ref_energy", "dft_energy", "total_energy", "totenergy")
FORCES_KEYS = ("forces", "force", "ref_forces", "ref_force", "dft_forces", "dft_force")


@dataclass(frozen=True)
class Sample:
    """A structure with reference or predicted labels."""

    atoms: Atoms
    energy: float
    forces: Array  # [atoms, 3]
    stress: Array | None  # [6] in Voigt order, or None unless all three directions are periodic


def emt_labels(structures: Sequence[Atoms]) -> list[Sample]:
    """Label structures with ASE's effective medium theory, in eV and Å."""
    missing = {symbol for atoms in structures for symbol in atoms.symbols} - set(emt.parameters)
    if missing:
        raise InputError(
            f"EMT has no parameters for {', '.join(sorted(missing))} (only for "
            f"{', '.join(emt.parameters)}), so it cannot label these structures; pass "
            f"--lennard-jones, or name the file's labels with --energy-key and --forces-key"
        )
    return _calculated_labels(structures, emt.EMT)


def lennard_jones_labels(structures: Sequence[Atoms]) -> list[Sample]:
    """Label structures of any elements with one Lennard-Jones potential, in eV and Å.

    The labels only let the example run, and describe no real material. The potential has its
    minimum at twice the smallest covalent radius, so that no ordinary bond is strongly repelled.
    """
    bond = 2 * min(covalent_radii[atoms.numbers].min() for atoms in structures)
    sigma = bond / 2 ** (1 / 6)
    return _calculated_labels(
        structures, lambda: LennardJones(sigma=sigma, epsilon=1.0, rc=5.0, ro=4.0, smooth=True)
    )


def _calculated_labels(
    structures: Sequence[Atoms], new_calculator: Callable[[], Calculator]
) -> list[Sample]:
    samples = []
    for atoms in structures:
        # Asking the calculator, not the atoms, keeps constraints from zeroing forces.
        calculator = new_calculator()
        energy, forces = calculator.get_potential_energy(atoms), calculator.get_forces(atoms)
        stress = calculator.get_stress(atoms) if atoms.pbc.all() else None
        samples.append(Sample(atoms, float(energy), forces, stress))
    return samples


def label_keys(
    structures: Sequence[Atoms], energy_key: str | None = None, forces_key: str | None = None
) -> tuple[str, str] | None:
    """Return the names of the file's energies and forces, or None if it has no sign of either."""
    names = sorted({name for fields in _fields(structures) for name in fields})
    energy_key = _choose(names, energy_key, ENERGY_KEYS, "--energy-key")
    forces_key = _choose(names, forces_key, FORCES_KEYS, "--forces-key")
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


def file_labels(
    structures: Sequence[Atoms], energy_key: str, forces_key: str, stress_key: str | None = None
) -> list[Sample]:
    """Return the labels stored with the structures. Each must have an energy and forces.

    `stress_key` names the stress or the virial. None searches for it, and "none" ignores it.
    """
    all_fields = _fields(structures)
    names = sorted({name for fields in all_fields for name in fields})
    if stress_key not in (None, "none"):
        stress_key = _choose(names, stress_key, (), "--stress-key")
        if stress_key not in names:
            raise InputError(f"--stress-key {stress_key} is not a field ({', '.join(names)})")
    samples, quantities = [], {"force"}
    for number, (atoms, fields) in enumerate(zip(structures, all_fields, strict=True), 1):
        if len(atoms) == 1:  # Data sets often omit a lone atom's force, which is zero.
            fields.setdefault(forces_key, np.zeros((1, 3)))
        try:
            energy = _numbers(fields, energy_key, (), (1,)).item()
            forces = _numbers(fields, forces_key, (len(atoms), 3))
            stress = None
            if atoms.pbc.all() and stress_key != "none":
                key = stress_key or _find_stress(fields, energy_key)
                if key is not None and key in fields:
                    stress = _stress(atoms, fields, key)
                    quantities.add("virial" if _is_virial(key) else "stress")
        except InputError as error:
            raise InputError(f"structure {number}: {error}") from None
        samples.append(Sample(atoms, energy, forces, stress))
    if fault := label_unit_fault(structures, sorted(quantities)):
        raise InputError(fault)
    return samples


def _fields(structures: Sequence[Atoms]) -> list[dict[str, Any]]:
    """Return each structure's fields, from the three places where ASE's readers leave labels.

    Names that differ only in letter case get one spelling, unless some structure has both.
    """
    merged = [{**a.info, **a.arrays, **getattr(a.calc, "results", {})} for a in structures]
    spellings = {name.lower(): name for fields in reversed(merged) for name in fields}
    for fields in merged:
        for name, count in Counter(name.lower() for name in fields).items():
            if count > 1:
                spellings.pop(name, None)
    return [
        {spellings.get(name.lower(), name): value for name, value in fields.items()}
        for fields in merged
    ]


def _choose(
    names: Sequence[str], given: str | None, usual: Sequence[str], option: str
) -> str | None:
    """Return the name that matches the `given` one, or else one of the `usual` ones."""
    if given in names:
        return given
    matches = [name for name in names if name.lower() in ([given.lower()] if given else usual)]
    if len(matches) > 1:
        raise InputError(f"the file has {' and '.join(matches)}; choose one with {option}")
    return matches[0] if matches else given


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


def _find_stress(fields: dict[str, Any], energy_key: str) -> str | None:
    """Name the stress that belongs to the energy, such as REF_stress for REF_energy."""
    prefix = energy_key.lower().removesuffix("energy")
    prefixes = ["" if prefix in ("free_", "total_", "tot") else prefix]
    # Where a structure has only one energy, a stress with another usual prefix belongs to it too.
    if [name for name in fields if name.lower() in ENERGY_KEYS] == [energy_key]:
        prefixes += ["", "ref_", "dft_"]
    for allowed in (prefixes[:1], prefixes):
        for kinds in (["stress"], ["virial", "virials"]):
            usual = [start + kind for start in allowed for kind in kinds]
            if key := _choose(list(fields), None, usual, "--stress-key"):
                return key
    suspects = [
        name
        for name, value in fields.items()
        if ("stress" in name.lower() or _is_virial(name)) and np.size(value) in (6, 9)
    ]
    if suspects:
        raise InputError(
            f"it is unclear whether {' or '.join(suspects)} belongs to {energy_key!r}; "
            f"name the field with --stress-key, or pass --stress-key none"
        )
    return None


def _is_virial(key: str) -> bool:
    return "virial" in key.lower()


def _stress(atoms: Atoms, fields: dict[str, Any], key: str) -> Array:
    """Return the stress in Voigt order. A virial is converted by stress = -virial / volume."""
    value = _numbers(fields, key, (6,), (9,), (3, 3))
    if value.size == 9:
        value = full_3x3_to_voigt_6_stress(value.reshape(3, 3))
    return np.asarray(-value / atoms.get_volume() if _is_virial(key) else value)
