"""Runs the LAMMPS that the Makefile installs, and reads its results in ASE's units and signs."""

import os
import re
from types import SimpleNamespace

import ase.io
import numpy as np
from ase import Atoms
from water import water

from support.frozen import TOLERANCES, assert_within_contract
from support.paths import ROOT
from support.processes import TOOLS, run

BUILT = ROOT / "build/lammps"
LMP, HEADERS, PLUGIN = BUILT / "env/bin/lmp", BUILT / "headers", BUILT / "keyreduce_lammps.so"
# All ranks run on this machine, through shared memory, even if it has fewer cores. A rank that
# waits for ever ends the run with another status than an error does.
MPIRUN = [
    *(BUILT / "env/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,sm"),
    *("--mca", "mpi_yield_when_idle", 1, "--timeout", 600),
]
# LAMMPS's value of 1 eV/Å³ in bar, and the order in which it lists the components of a tensor.
BAR = 1.6021765e6
ROWS, COLUMNS = [0, 1, 2, 0, 0, 1, 1, 2, 2], [0, 1, 2, 1, 2, 2, 0, 0, 1]

_SCRIPT = """
units metal
atom_style {style}
atom_modify map yes sort 1 2.0
boundary {boundary}
read_data structure.data{bonds}
plugin load "{plugin}"
{pair}
compute energies all pe/atom
compute virials all centroid/stress/atom NULL virial
compute symmetric all stress/atom NULL virial
compute pressure all pressure NULL virial
thermo_style custom step pe ke econserve atoms lx ly lz xy xz yz c_pressure[*]
thermo_modify format float %.17g
thermo 1
timestep 0.0005
dump all all custom 1 all.dump id type proc x y z fx fy fz c_energies c_virials[*] c_symmetric[*]
dump_modify all format float %.17g
{commands}
"""
_BOND = """ extra/bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 4
bond_style zero
bond_coeff *
create_bonds single/bond 1 {} {}"""


def launch(*arguments, ranks=1, threads=1, environment=(), **options):
    """Run `lmp`, and return what it printed. With `threads=None`, their number is not set."""
    variables = {key: one for key, one in TOOLS.items() if key != "OMP_NUM_THREADS"}
    variables |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    launcher = [*MPIRUN, "-np", ranks] if ranks > 1 else []
    return run(*launcher, LMP, *arguments, env=variables | dict(environment), **options)


def boxed(atoms):
    """Return a copy that lies inside its cell, which LAMMPS needs in all directions."""
    atoms = atoms.copy()
    if not atoms.pbc.all():
        atoms.center(vacuum=8, axis=np.flatnonzero(~atoms.pbc))
    atoms.wrap()
    return atoms


def write_input(
    folder, atoms, potential, commands="run 0", *, pair=None, plugin=PLUGIN, edits=(), bond=None
):
    """Write `in.test` and its data file. `bond` has the IDs of two atoms to join."""
    # The types have another order than the model's elements.
    elements = sorted(set(atoms.symbols), reverse=True)
    data, style = folder / "structure.data", "full" if bond else "atomic"
    ase.io.write(
        data, boxed(atoms), "lammps-data", specorder=elements, masses=True, atom_style=style
    )
    pair = pair or "pair_style keyreduce\npair_coeff * * {file} {elements}"
    script = _SCRIPT.format(
        boundary=" ".join("p" if periodic else "f" for periodic in atoms.pbc),
        style=style,
        bonds=_BOND.format(*bond) if bond else "",
        plugin=plugin,
        pair=pair.format(file=f'"{os.fspath(potential)}"', elements=" ".join(elements)),
        commands=commands,
    )
    for old, new in dict(edits).items():
        assert old in script
        script = script.replace(old, new)
    (folder / "in.test").write_text(script)
    return elements


def tables_of(output):
    """Return the thermodynamic output of each run, as a dictionary of columns."""
    tables = []
    for text in re.findall(r"^ *(Step .*?)^Loop time", output, re.S | re.M):
        head, *lines = text.splitlines()
        rows = [line.split() for line in lines if re.match(r" *\d+ ", line)]
        tables.append(dict(zip(head.split(), np.array(rows, float).T, strict=True)))
    return tables


class Simulation:
    """A run that has ended. `table` is the thermodynamic output of its last `run` command."""

    def __init__(self, folder, output, elements, pbc):
        self.output, self.tables = output, tables_of(output)
        self.table = self.tables[-1]
        self._folder, self._elements, self._pbc = folder, np.array(elements), pbc

    def frame(self, step=None):
        """Return the atoms and their results at this step, or else at the last one."""
        step = int(self.table["Step"][-1]) if step is None else step
        table = next(one for one in self.tables if step in one["Step"])
        row = {key: column[list(table["Step"]).index(step)] for key, column in table.items()}
        text = (self._folder / "all.dump").read_text().split(f"ITEM: TIMESTEP\n{step}\n")[1]
        rows = np.loadtxt(text.split("ITEM: TIMESTEP")[0].splitlines()[7:], ndmin=2)
        rows = rows[rows[:, 0].argsort()]
        cell = [[row["Lx"], 0, 0], [row["Xy"], row["Ly"], 0], [row["Xz"], row["Yz"], row["Lz"]]]
        symbols = self._elements[rows[:, 1].astype(int) - 1]
        virials = np.empty((len(rows), 3, 3))
        virials[:, ROWS, COLUMNS] = -rows[:, 10:19] / BAR
        return SimpleNamespace(
            atoms=Atoms(symbols, rows[:, 3:6], cell=cell, pbc=self._pbc),
            ranks=rows[:, 2].astype(int),
            energy=row["PotEng"],
            energies=rows[:, 9],
            forces=rows[:, 6:9],
            stress=-np.array([row[f"c_pressure[{k}]"] for k in (1, 2, 3, 6, 5, 4)]) / BAR,
            virials=virials,
            symmetric_virials=-rows[:, 19:] / BAR,
        )


def simulate(folder, atoms, potential, commands="run 0", *, ranks=1, threads=1, **options):
    """Run a structure with a potential's file, and return the `Simulation`."""
    elements = write_input(folder, atoms, potential, commands, **options)
    output = launch("-in", "in.test", ranks=ranks, threads=threads, cwd=folder)
    return Simulation(folder, output, elements, atoms.pbc)


def error_of(folder, atoms, potential, commands="run 0", *, ranks=1, **options):
    """Return the error with which a script stops. It must reach the screen and the log."""
    write_input(folder, atoms, potential, commands + '\nprint "went on"', **options)
    output = launch("-in", "in.test", ranks=ranks, cwd=folder, succeeds=False)
    (error,) = re.findall(r"(?m)^ERROR.*", output)
    assert error in (folder / "log.lammps").read_text()
    assert "went on" not in output
    return error


def assert_matches(frame, expected, dtype="float32"):
    """Compare a frame with a dictionary of results, within the tolerances of `freeze`."""
    assert_within_contract(frame, expected, dtype)
    share, least = TOLERANCES[dtype]
    largest = np.linalg.norm(expected["forces"], axis=1).max()
    allowed = share * max(largest, np.abs(expected.get("stress", 0)).max()) + least
    np.testing.assert_allclose(frame.energies, expected["energies"], rtol=share / 50, atol=allowed)


def assert_matches_evaluator(frame, potential):
    """Compare a frame with the same potential outside LAMMPS, including the virials per atom."""
    atoms = frame.atoms
    expected = potential.compute(atoms.numbers, atoms.positions, atoms.cell, atoms.pbc)
    names = "energy", "energies", "forces", "stress"
    assert_matches(frame, {name: getattr(expected, name) for name in names}, str(potential.dtype))
    share, least = TOLERANCES[str(potential.dtype)]
    allowed = share * np.abs(expected.virials).max() + least
    np.testing.assert_allclose(frame.virials, expected.virials, rtol=0, atol=allowed)
    symmetric = (expected.virials + expected.virials.transpose(0, 2, 1))[:, ROWS, COLUMNS] / 2
    np.testing.assert_allclose(frame.symmetric_virials, symmetric[:, :6], rtol=0, atol=allowed)


def layer_of_water():
    """Return water that fills a corner of a triclinic cell, so that some ranks get no atoms."""
    atoms = water(12)
    length = atoms.cell[0, 0]
    atoms.cell = [[length, 0, 0], [1.5, length + 1, 0], [-2.0, 1.0, 6 * length]]
    atoms.positions += [0, 0, 2]
    return atoms


# The atoms fly without forces, so a model with random weights cannot throw them away. They cross
# the borders between ranks and those of the cell.
DRIFT = """
velocity all create 300 1
velocity all set 400 250 -250 sum yes units box
fix drift all nve/noforce
run 16
"""
