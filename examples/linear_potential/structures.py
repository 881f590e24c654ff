"""The structures to fit, which come from a file or from ASE's own collections."""

import argparse
import codecs
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import ase.io
import lammps_files
import numpy as np
from ase import Atoms
from ase.build import bulk, molecule
from ase.data import chemical_symbols
from ase.geometry import minkowski_reduce
from ase.io.formats import UnknownFileTypeError, filetype, ioformats, open_with_compression
from ase.neighborlist import neighbor_list
from cif_files import ORDER_IT, is_partial, read_cif
from comment_line import parse_comment_line
from declared_units import length_unit_fault

MOLECULES = ("H2O", "NH3", "CH4", "CO2", "HCN", "C2H4", "CH3OH", "HCOOH", "H3CNH2", "CH3CONH2")
CRYSTALS = ("Al", "Ni", "Cu", "Ag", "Au")
MIN_DISTANCE = 0.3  # This is in Å, and well below the shortest bond (0.74 Å, in H2).
_HEADER_BYTES = 1 << 16


class InputError(Exception):
    """A fault in the user's input, which the message explains."""


def bundled_structures(seed: int, copies: int = 20) -> list[Atoms]:
    """Return rattled copies of ASE's molecules, and rattled, strained copies of its crystals."""
    rng = np.random.default_rng(seed)
    structures = []
    for _ in range(copies):
        for name in MOLECULES:
            atoms = molecule(name)
            atoms.rattle(0.04, rng=rng)
            structures.append(atoms)
        for name in CRYSTALS:
            atoms = bulk(name, cubic=True)
            strain = rng.uniform(-0.03, 0.03, (3, 3)) + rng.uniform(-0.03, 0.03) * np.eye(3)
            atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
            atoms.rattle(0.1, rng=rng)
            structures.append(atoms)
    return structures


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `read_structures` takes as `kind` and `elements`."""
    add = parser.add_argument
    add("--format", help="ASE's name for the file's format, such as vasp (default: detected)")
    add("--elements", nargs="+", default=(), metavar="SYMBOL", help="of LAMMPS's types 1, 2, ...")


def read_structures(
    path: Path, kind: str | None = None, elements: Sequence[str] = ()
) -> list[Atoms]:
    """Return every structure in a file, or raise InputError.

    Args:
        path: A file in one of ASE's formats.
        kind: ASE's name for that format, if neither the file's name nor its content shows it.
        elements: The elements of the atom types 1, 2, ..., in a file from LAMMPS.
    """
    elements = [word.capitalize() for word in " ".join(elements).replace(",", " ").split()]
    if unknown := [word for word in elements if word not in chemical_symbols[1:]]:
        raise InputError(f"--elements must be chemical symbols, got {unknown[0]}")
    kind = kind and kind.lower()
    if kind and kind not in ioformats:
        raise InputError(f"--format {kind} is unknown; `ase info --formats` lists the formats")
    try:
        structures = _parse(path, kind, elements)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except UnknownFileTypeError:
        raise InputError(f"{path} is in no format that ASE knows; name one with --format") from None
    except Exception as error:  # ASE's parsers share no exception type.
        reason = str(error) or "it is malformed"
        raise InputError(f"ASE cannot read {path}: {reason} ({type(error).__name__})") from error
    if not structures:
        raise InputError(f"{path} holds no structures; if it does, name its format with --format")
    for number, atoms in enumerate(structures, 1):
        if fault := length_unit_fault(atoms) or _occupancy_fault(atoms) or _geometry_fault(atoms):
            raise InputError(f"structure {number} of {path} {fault}")
    return structures


def _parse(path: Path, kind: str | None, elements: Sequence[str]) -> list[Atoms]:
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    # ASE gives some relative names, such as "-" and "mysql...", a meaning of their own.
    name = str(path.absolute())
    if not kind and path.is_file():
        kind = lammps_files.format_of(_text_of(name, _HEADER_BYTES))
    kind = kind or filetype(name)
    if path.is_dir() and not (path / "metadata.json").exists() and kind == "bundletrajectory":
        raise InputError(f"{path} is a folder; name a structure file")
    if elements and kind not in ("xyz", "extxyz") and not kind.startswith("lammps"):
        raise InputError(f"--elements is for files with numbered atom types, but {path} is {kind}")
    if kind in ("xyz", "extxyz"):
        frames = io.StringIO("".join(_xyz_lines(_text_of(name), path, elements)))
        return list(ase.io.read(frames, ":", "extxyz", properties_parser=parse_comment_line))
    try:
        if kind == "cif":
            return read_cif(_text_of(name))
        if kind == "lammps-data":
            return [lammps_files.read_data(_text_of(name), elements)]
        if kind == "lammps-dump-text":
            return lammps_files.read_dump(_text_of(name), elements)
        structures = list(ase.io.read(name, ":", format=kind, do_not_split_by_at_sign=True))
        if kind == "lammps-dump-binary":
            return [lammps_files.with_elements(atoms, elements) for atoms in structures]
    except ValueError as error:
        raise InputError(f"cannot read {path} as {kind}: {error}") from error
    return structures


def _text_of(name: str, most_bytes: int = -1) -> str:
    with open_with_compression(name, "rb") as file:
        data = file.read(most_bytes)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return io.StringIO(text, newline=None).read()


def _xyz_lines(text: str, path: Path, elements: Sequence[str]) -> Iterator[str]:
    """Yield the lines of an XYZ file, and name the line of any fault in a frame's header.

    Blank lines are left out, because ASE silently stops at a blank line between two frames.
    """
    lines = enumerate(io.StringIO(text), 1)
    filled = ((number, line) for number, line in lines if line.strip())
    for number, line in filled:
        yield line
        if line.lstrip().startswith("VEC"):  # Some programs list cell vectors after the atoms.
            continue
        if not line.strip().isdecimal():
            raise InputError(
                f"{path}, line {number}: expected a number of atoms, got {line.strip()[:40]!r}"
            )
        try:
            comment = next(lines)[1]  # The comment line may be blank.
            columns = parse_comment_line(comment).get("Properties", "species:")
            yield comment
            for _ in range(int(line)):
                atom = next(filled)[1]
                first = atom.split()[0]
                # LAMMPS writes an atom's type where its element should be.
                if columns.startswith("species:") and first.isdecimal():
                    atom = atom.replace(first, lammps_files.element_of(int(first), elements), 1)
                elif elements:
                    raise ValueError("the atoms have elements, so --elements does not apply")
                yield atom
        except StopIteration:
            raise InputError(f"{path} ends inside the structure begun on line {number}") from None
        except ValueError as error:
            raise InputError(f"{path}, line {number + 1}: {error}") from None


def _occupancy_fault(atoms: Atoms) -> str | None:
    """Find a partial site that ASE has noted, from a PDB file or a converted CIF."""
    # Programs that know no occupancies write 0 into a PDB file.
    for number, occupancy in enumerate(atoms.arrays.get("occupancy", ()), 1):
        if occupancy and is_partial(occupancy):
            return f"has the occupancy {occupancy:g} at atom {number}; {ORDER_IT}"
    sites = atoms.info.get("occupancy")
    for site, shares in sites.items() if isinstance(sites, dict) else ():
        if len(shares) > 1 or any(map(is_partial, shares.values())):
            listed = " and ".join(f"{share} {symbol}" for symbol, share in shares.items())
            return f"has {listed} at site {int(site) + 1}; {ORDER_IT}"
    return None


def _geometry_fault(atoms: Atoms) -> str | None:
    if len(atoms) == 0:
        return "has no atoms"
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        return "has a position or cell vector that is not finite"
    if atoms.pbc.any():
        if np.linalg.matrix_rank(atoms.cell.array[atoms.pbc]) < atoms.pbc.sum():
            return "is periodic, but its cell vectors are missing or linearly dependent"
        # This check comes first, since the neighbour list of a collapsed cell would exhaust memory.
        shortest = minkowski_reduce(atoms.cell.complete(), atoms.pbc)[0][atoms.pbc]
        if np.linalg.norm(shortest, axis=1).min() < MIN_DISTANCE:
            return "has a cell so small that atoms overlap their own images"
    if np.linalg.matrix_rank(atoms.cell.complete()) < 3:
        return "has linearly dependent cell vectors"
    first, second, distance = neighbor_list("ijd", atoms, MIN_DISTANCE)
    if len(distance):
        return (
            f"has overlapping atoms: {first[0] + 1} and {second[0] + 1} "
            f"are {distance[0]:.2f} Å apart"
        )
    return None
