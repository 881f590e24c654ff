"""Stored frozen potentials, structures for them, and the tolerances that `freeze` promises."""

import json
import zlib

import numpy as np
import pytest
from keyreduce_runtime import Potential

from support.paths import FIXTURES

pytest.importorskip("ase", reason="needs ase")
pytest.importorskip("safetensors", reason="needs safetensors")

from ase import Atoms
from ase.build import bulk, fcc111, molecule
from safetensors.numpy import load, save
from water import water

# A small NequIP and a small MACE, with random weights and between them every kind of layer.
# tests/python/frozen/write_fixture.py wrote them, and what the stock models give for `STRUCTURES`.
FAMILIES = "nequip", "mace"
STORED = FIXTURES / "potential-1/nequip.safetensors"
EXPECTED = STORED.with_suffix(".json")
TOLERANCES = {"float32": (5e-5, 2e-5), "float64": (1e-6, 1e-7)}


def rattled(atoms, size=0.08):
    atoms.rattle(size, seed=1)
    return atoms


def crystal(squeeze=1.0):
    """Its cell is triclinic and narrower than any cutoff."""
    return rattled(bulk("SiC", "zincblende", a=4.36 * squeeze).repeat((2, 1, 1)))


def slab():
    atoms = rattled(fcc111("Si", (2, 2, 2), a=3.4, vacuum=6))
    assert list(atoms.pbc) == [True, True, False]
    return atoms


def outside_the_cell():
    atoms = water(3)
    atoms.positions += np.arange(-13, 14).reshape(9, 3) @ atoms.cell
    return atoms


def dimer(distance, symbols="CO"):
    return Atoms(symbols, [[0, 0, 0], np.array([2, -1, 2]) / 3 * distance])


STRUCTURES = {
    "liquid": lambda: water(6),
    "crystal": crystal,
    "squeezed": lambda: crystal(0.75),
    "molecule": lambda: rattled(molecule("CH3CH2OH"), 0.05),
    "slab": slab,
    "wire": lambda: rattled(
        Atoms("CO", [[0, 0, 0], [1.2, 0.3, 0]], cell=[2.5, 9, 9], pbc=[1, 0, 0])
    ),
    "outside the cell": outside_the_cell,
    "one atom in 1.1 A": lambda: Atoms("H", cell=[1.1] * 3, pbc=True),
    "lone atom": lambda: Atoms("O"),
    "out of range": lambda: dimer(9),
}


def compute(potential, atoms):
    return potential.compute(atoms.numbers, atoms.positions, atoms.cell, atoms.pbc)


def assert_within_contract(result, expected, dtype):
    """`expected` has the model's `energy` and `forces`, and its `stress` if there is a cell."""
    share, least = TOLERANCES[str(dtype)]
    allowed = share * np.linalg.norm(expected["forces"], axis=1).max() + least
    np.testing.assert_allclose(result.forces, expected["forces"], rtol=0, atol=allowed)
    if "stress" in expected:
        margin = share * np.abs(expected["stress"]).max() + least
        np.testing.assert_allclose(result.stress, expected["stress"], rtol=0, atol=margin)
    # An energy per element must not hide the error of the rest. In a crystal the forces may cancel,
    # and the stress then shows the size of the terms.
    allowed += share * np.abs(expected.get("stress", 0)).max()
    energy = expected["energy"] / len(result.forces)
    assert result.energy / len(result.forces) == pytest.approx(energy, rel=share / 50, abs=allowed)


def edited(data, edit):
    """Return a file with a right checksum, after `edit(description, tensors)` has changed it."""
    size = int.from_bytes(data[:8], "little")
    description = json.loads(json.loads(data[8 : 8 + size])["__metadata__"]["keyreduce.potential"])
    tensors = {name: array.copy() for name, array in load(data).items()}
    edit(description, tensors)
    text = json.dumps(description)
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode() + tensors[name].tobytes(), checksum)
    return save(tensors, {"keyreduce.potential": text, "keyreduce.crc32": str(checksum)})


def stored(dtype="float32", threads=None, family="nequip"):
    """Return a stored potential, which computes in `dtype`."""
    data = STORED.with_stem(family).read_bytes()
    return Potential(edited(data, lambda one, _: one.update(dtype=dtype)), threads)
