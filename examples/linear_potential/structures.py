"""The structures to fit, which come from a file or from ASE's own collections."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk, molecule
from ase.geometry import minkowski_reduce
from ase.io.formats import UnknownFileTypeError, filetype, open_with_compression
from ase.neighborlist import neighbor_list
from comment_line import parse_comment_line
from declared_units import length_unit_fault

MOLECULES = ("H2O", "NH3", "CH4", "CO2", "HCN", "C2H4", "CH3OH", "HCOOH", "H3CNH2", "CH3CONH2")
CRYSTALS = ("Al", "Ni", "Cu", "Ag", "Au")
MIN_DISTANCE = 0.3  # This is in Å, and well below the shortest bond (0.74 Å, in H2).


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


def read_structures(path: Path) -> list[Atoms]:
    """Return every structure in a file that ASE can read, or raise InputError."""
    try:
        structures = _parse(path)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except UnknownFileTypeError:
        raise InputError(f"{path} is in no format that ASE knows; check its extension") from None
    except Exception as error:  # ASE's parsers share no exception type.
        reason = str(error) or "it is malformed"
        raise InputError(f"ASE cannot read {path}: {reason} ({type(error).__name__})") from error
    if not structures:
        raise InputError(f"{path} holds no structures")
    for number, atoms in enumerate(structures, 1):
        if fault := length_unit_fault(atoms) or _geometry_fault(atoms):
            raise InputError(f"structure {number} of {path} {fault}")
    return structures


def _parse(path: Path) -> list[Atoms]:
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    # ASE gives some relative names, such as "-" and "mysql...", a meaning of their own.
    name = str(path.absolute())
    kind = filetype(name)
    if path.is_dir() and not (path / "metadata.json").exists() and kind == "bundletrajectory":
        raise InputError(f"{path} is a folder; name a structure file")
    if kind != "extxyz":
        return list(ase.io.read(name, ":", format=kind, do_not_split_by_at_sign=True))
    with open_with_compression(name, "rb") as file:
        data = file.read()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    frames = io.StringIO("".join(_xyz_lines(text, path)))
    return list(ase.io.read(frames, ":", format=kind, properties_parser=parse_comment_line))


def _xyz_lines(text: str, path: Path) -> Iterator[str]:
    """Yield the lines of an XYZ file, and name the line of any fault in a frame's header.

    Blank lines are left out, because ASE silently stops at a blank line between two frames.
    """
    lines = enumerate(io.StringIO(text, newline=None), 1)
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
            parse_comment_line(comment)
            yield comment
            for _ in range(int(line)):
                yield next(filled)[1]
        except StopIteration:
            raise InputError(f"{path} ends inside the structure begun on line {number}") from None
        except ValueError as error:
            raise InputError(f"{path}, line {number + 1}: {error}") from None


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
