"""LAMMPS's data and dump files, whose atoms have numbered types in place of elements.

ASE takes type 1 for hydrogen, and any mass for that of the nearest element. It also cannot read
most data files that leave out their atom style. So this module finds the elements, and reads data
files itself. Its functions raise ValueError.
"""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

PASS_ELEMENTS = "name the element of each type in order, as in --elements O H"
# For each atom style, the columns that hold the type and the first coordinate.
_STYLES = {
    "atomic": (1, 2),
    "charge": (1, 3),
    "full": (2, 4),
    **dict.fromkeys(["molecular", "bond", "angle"], (2, 3)),
}
# Polonium has the mass of bismuth, and the elements after plutonium have no natural one.
_WEIGHED = [symbol for symbol in chemical_symbols[1:95] if symbol != "Po"]


class _Line(NamedTuple):
    number: int
    words: list[str]
    comment: list[str]

    def floats(self, start: int, count: int) -> list[float]:
        try:
            return [float(self.words[column]) for column in range(start, start + count)]
        except (IndexError, ValueError):
            raise ValueError(
                f"line {self.number}: expected numbers, got {' '.join(self.words)[:60]!r}"
            ) from None


def format_of(beginning: str) -> str | None:
    """Return ASE's name for the format, if a file with this beginning is one of LAMMPS's."""
    if re.search(r"(?m)^ITEM: TIMESTEP\s*$", beginning):
        return "lammps-dump-text"
    header = r"^\s*\d+\s+atoms\s*(#|$)", r"^\s*\d+\s+atom\s+types\b"
    is_data = all(re.search(line, beginning, re.MULTILINE | re.IGNORECASE) for line in header)
    return "lammps-data" if is_data else None


def element_of(
    kind: int, elements: Sequence[str], name: str | None = None, mass: float | None = None
) -> str:
    """Return the element of an atom type, from the user's list or else from its name and mass."""
    if elements:
        if not 1 <= kind <= len(elements):
            raise ValueError(f"it has the atom type {kind}, but --elements lists {len(elements)}")
        return elements[kind - 1]
    named = name if name in chemical_symbols[1:] else None
    weighed = None if mass is None else _element_with(mass)
    if named and weighed and named != weighed:
        raise ValueError(
            f"atom type {kind} is called {named}, but has the mass of {weighed}; {PASS_ELEMENTS}"
        )
    if found := named or weighed:
        return found
    cause = "names no element" if mass is None else f"has the mass {mass:g}, which names no element"
    raise ValueError(f"atom type {kind} {cause}; {PASS_ELEMENTS}")


def _element_with(mass: float) -> str | None:
    # The margin admits rounded and older values, but not 14.027, which is a CH₂ and no nitrogen.
    # A mass of exactly 1 is a placeholder.
    errors = {symbol: abs(atomic_masses[atomic_numbers[symbol]] - mass) for symbol in _WEIGHED}
    nearest = min(_WEIGHED, key=errors.__getitem__)
    return nearest if mass != 1 and errors[nearest] <= max(0.015, 5e-4 * mass) else None


def _check_units(declaration: re.Match[str] | None) -> None:
    if declaration and declaration[1] not in ("metal", "real"):
        raise ValueError(f"it has the units {declaration[1]}; convert its lengths to Å")


def read_dump(text: str, elements: Sequence[str]) -> list[Atoms]:
    """Return the frames of a text dump."""
    _check_units(re.search(r"ITEM: UNITS\s+(\w+)", text))
    text = "".join(f"{' '.join(words)}\n" for words in map(str.split, text.split("\n")) if words)
    for heading in re.findall(r"(?m)^ITEM: BOX BOUNDS.*", text):
        if not re.search(r"( (pp|[fsm]{2})){3}$", heading):
            raise ValueError(f"{heading[:60]!r} must end in three boundaries, such as pp pp ff")
    columns = " ".join(re.findall(r"(?m)^ITEM: ATOMS(.*)", text)).split()
    # Under this name, ASE keeps the column of masses and does not guess elements from it.
    text = re.sub(r"(?m)^(ITEM: ATOMS.*\s)mass\b", r"\1d_mass", text)
    frames = list(ase.io.read(io.StringIO(text), ":", format="lammps-dump-text"))
    return [with_elements(atoms, elements, "element" in columns) for atoms in frames]


def with_elements(atoms: Atoms, elements: Sequence[str], has_names: bool = False) -> Atoms:
    """Give a frame of a dump its elements. With `has_names`, ASE has read some from the file."""
    if atoms.calc is not None:
        del atoms.calc.results["energy"]  # A dump has no energy, but ASE gives it one of 0.
    if "type" not in atoms.arrays:
        if elements:
            raise ValueError("it has no column of types, so --elements does not apply")
        return atoms
    types, masses = atoms.arrays["type"], atoms.arrays.get("d_mass")
    if has_names and not elements and masses is None:
        if len(set(types)) > 1 and atoms.symbols.species() == {"C"}:
            raise ValueError(f"all its types are called C, as by LAMMPS's default; {PASS_ELEMENTS}")
        return atoms
    for kind, first in zip(*np.unique(types, return_index=True), strict=True):
        name = atoms.symbols[first] if has_names else None
        mass = None if masses is None else masses[first]
        atoms.numbers[types == kind] = atomic_numbers[element_of(kind, elements, name, mass)]
    return atoms


def read_data(text: str, elements: Sequence[str]) -> Atoms:
    """Return the periodic structure in a data file, with its masses but no bonds or velocities."""
    _check_units(re.search(r"units = (\w+)", text.partition("\n")[0]))
    header, sections = _split(text)
    count, kinds = (int(_header(header, name).floats(0, 1)[0]) for name in ("atoms", "atom types"))
    if "atoms" not in sections:
        raise ValueError("it has no section Atoms")
    heading, *rows = sections["atoms"]
    if len(rows) != count:
        raise ValueError(f"its header says {count} atoms, but its section Atoms has {len(rows)}")

    # Wherever a type is expected, the file may give its number or its label.
    labels = {row.words[0]: row.words[-1] for row in sections["atom type labels"][1:]}
    names = {int(kind): label for kind, label in labels.items()}
    types = {label: kind for kind, label in names.items()}

    def type_of(word: str) -> int | None:
        return int(word) if word.isdecimal() and 1 <= int(word) <= kinds else types.get(word)

    masses = {}
    for row in sections["masses"][1:]:
        kind, (mass,) = type_of(row.words[0]), row.floats(1, 1)
        if kind is None or not 0 < mass < np.inf:
            raise ValueError(f"line {row.number}: expected a type and a positive mass")
        masses[kind] = mass
        if row.comment and names.get(kind) not in atomic_numbers:
            names[kind] = row.comment[0]

    rows.sort(key=lambda row: row.floats(0, 1))
    of_atoms, positions = _types_and_positions(heading, rows, type_of)
    symbols = {
        kind: element_of(kind, elements, names.get(kind), masses.get(kind))
        for kind in sorted(set(of_atoms))
    }
    atoms = Atoms([symbols[kind] for kind in of_atoms], positions, cell=_cell(header), pbc=True)
    if symbols.keys() <= masses.keys():
        atoms.set_masses([masses[kind] for kind in of_atoms])
    return atoms


def _split(text: str) -> tuple[dict[str, _Line], dict[str, list[_Line]]]:
    """Return the header's lines by keyword, and each section's lines, starting with its name."""
    header: dict[str, _Line] = {}
    sections: dict[str, list[_Line]] = defaultdict(list)
    section = None
    for number, whole in enumerate(text.split("\n"), 1):
        content, _, comment = whole.partition("#")
        line = _Line(number, content.split(), comment.split())
        keyword = " ".join(word for word in line.words if word.isalpha()).lower()
        has_numbers = any(re.match(r"[-+.]*\d", word) for word in line.words)
        if not line.words or (not header and not re.match(r"\s*[-+.]*\d", content)):
            continue  # The line is empty, or part of the title.
        if not has_numbers:
            section = sections[keyword] = [line]
        elif section is None:
            header[keyword] = line
        else:
            section.append(line)
    return header, sections


def _header(header: dict[str, _Line], keyword: str) -> _Line:
    if keyword not in header:
        raise ValueError(f"its header has no line that ends in {keyword!r}")
    return header[keyword]


def _cell(header: dict[str, _Line]) -> list[list[float]]:
    if "avec" in header:
        return [_header(header, f"{vector}vec").floats(0, 3) for vector in "abc"]
    bounds = [_header(header, f"{axis}lo {axis}hi").floats(0, 2) for axis in "xyz"]
    x, y, z = (high - low for low, high in bounds)
    xy, xz, yz = header["xy xz yz"].floats(0, 3) if "xy xz yz" in header else (0, 0, 0)
    return [[x, 0, 0], [xy, y, 0], [xz, yz, z]]


def _types_and_positions(
    heading: _Line, rows: list[_Line], type_of: Callable[[str], int | None]
) -> tuple[list[Any], list[list[float]]]:
    """Read the rows in the style that the heading names, or else in the only one that fits them."""
    named = heading.comment[0].lower().removesuffix("/kk") if heading.comment else None
    # A comment of several words describes the columns, and names no style.
    if len(heading.comment) == 1 and named not in _STYLES:
        raise ValueError(f"line {heading.number}: the atom style must be {', '.join(_STYLES)}")
    readings, misfits = set(), []
    for type_column, x_column in [_STYLES[named]] if named in _STYLES else _STYLES.values():
        # Three image flags may follow the position. They make no difference in a periodic cell.
        types = [
            type_of(row.words[type_column]) if len(row.words) - x_column in (3, 6) else None
            for row in rows
        ]
        if None in types:
            misfits.append(types.index(None))
        else:
            readings.add((tuple(types), x_column))
    if not readings:
        row = rows[max(misfits)]
        raise ValueError(
            f"line {row.number}: expected an atom of a known type, in the style "
            f"{named if named in _STYLES else 'atomic, charge, molecular or full'}, "
            f"got {' '.join(row.words)[:60]!r}"
        )
    if len(readings) > 1 and rows:
        raise ValueError(
            f"line {heading.number}: the atoms fit two styles; "
            "change this line to 'Atoms # charge' or 'Atoms # molecular'"
        )
    of_atoms, x_column = readings.pop()
    return list(of_atoms), [row.floats(x_column, 3) for row in rows]
