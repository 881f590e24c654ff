"""Checks of the units that a file declares, with keys such as `force-unit` or `length_unit`.

The example converts no units. It needs lengths in Å, and one unit of energy in all labels.
"""

import re
from collections.abc import Sequence

from ase import Atoms

_QUANTITIES = {
    **dict.fromkeys(["length", "pos", "position", "positions", "lattice", "cell"], "length"),
    **dict.fromkeys(["energy", "energies"], "energy"),
    **dict.fromkeys(["force", "forces"], "force"),
    **dict.fromkeys(["virial", "virials"], "virial"),
    "stress": "stress",
}


def length_unit_fault(atoms: Atoms) -> str | None:
    """Return what is wrong with the structure's unit of length, or None."""
    for key, unit in _declared(atoms, "length").items():
        if _normalised(unit) != "å":
            return f"has {key}={unit}; convert its lengths to Å"
    return None


def label_unit_fault(structures: Sequence[Atoms], quantities: Sequence[str]) -> str | None:
    """Return what is wrong with the units of the energy and of these other labels, or None."""
    energy_units = {
        _normalised(unit): unit
        for atoms in structures
        for unit in _declared(atoms, "energy").values()
    }
    if len(energy_units) > 1:
        return f"the file gives energies in {' and '.join(energy_units.values())}; use one unit"
    energy = next(iter(energy_units.values()), "eV")
    needed = {"force": f"{energy}/Å", "stress": f"{energy}/Å³", "virial": energy}
    for number, atoms in enumerate(structures, 1):
        for quantity in quantities:
            for key, unit in _declared(atoms, quantity).items():
                if _normalised(unit) != _normalised(needed[quantity]):
                    return (
                        f"structure {number} has {key}={unit}, but energies in {energy} need "
                        f"{needed[quantity]}; convert the labels, or correct energy_unit"
                    )
    return None


def _declared(atoms: Atoms, quantity: str) -> dict[str, str]:
    """Return the keys that declare a unit for this quantity, each with its unit."""
    found = {}
    for key, unit in atoms.info.items():
        name = re.fullmatch(r"(?:.*[-_ ])?([a-z]+)[-_ ]?units?", str(key).lower())
        if name and _QUANTITIES.get(name[1]) == quantity:
            found[key] = str(unit)
    return found


def _normalised(unit: str) -> str:
    """Give the spellings of a unit one form: "eV/Ang" and "eVperAngstrom" both become "ev/å"."""
    unit = re.sub(r"[\s_^*()]", "", unit.lower()).replace("per", "/").replace("³", "3")
    return re.sub(r"(?<![a-z])([aå]ng?str(o|ö|oe)ms?|ang|aa?)(?![a-z.])", "å", unit)
