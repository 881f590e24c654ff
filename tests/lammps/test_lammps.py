"""A real LAMMPS runs accelerated SevenNet-0. `make test-lammps` builds what these tests use."""

import re

import ase.io
import numpy as np
import potentials  # noqa: F401 (It enables TorchScript, which sevenn needs.)
import pytest
from ase import Atoms, units
from ase.build import bulk
from sevenn.calculator import SevenNetCalculator
from support.paths import ROOT
from support.processes import run
from water import water

BUILT = ROOT / "build/lammps"
LMP = BUILT / "env/bin/lmp"
PLUGIN = BUILT / "plugin/keyreduce_lammps.so"
TABLES, EXACT = BUILT / "sevennet-tables.pt2", BUILT / "sevennet-exact.pt2"
SCRIPT = """
units {units}
boundary {boundary}
read_data structure.data
pair_style zero 2.0
pair_coeff * *
atom_modify sort 1 2.0
variable keyreduce_package string {package}
variable keyreduce_elements string "{elements}"
fix keyreduce all external pf/callback 1 1
plugin load {plugin}
compute energies all pe/atom
compute virials all stress/atom NULL virial
compute pressure all pressure NULL virial
thermo_style custom step pe ke econserve vol c_pressure[*]
thermo_modify format float %.12g
thermo 1
timestep 0.0005
dump atoms all custom 1000 atoms.dump id type x y z fx fy fz c_energies c_virials[*]
dump_modify atoms format float %.15g
{commands}
write_data final.data nocoeff
"""


@pytest.fixture(scope="module")
def stock():
    return SevenNetCalculator("7net-0", device="cpu")


@pytest.fixture
def lammps(tmp_path):
    """Return a function that runs `SCRIPT` on a structure, and returns what LAMMPS printed."""

    def simulate(atoms, commands="run 0", *, launcher=(), edit=("", ""), succeeds=True, **changed):
        # The types are in another order than the model's species.
        order = sorted(set(atoms.symbols), reverse=True)
        options = {"specorder": order, "masses": True, "format": "lammps-data"}
        ase.io.write(tmp_path / "structure.data", atoms, **options)
        settings = {
            "units": "metal",
            "boundary": " ".join("p" if periodic else "f" for periodic in atoms.pbc),
            "package": TABLES,
            "elements": " ".join(order),
        }
        script = SCRIPT.format(plugin=PLUGIN, commands=commands, **settings | changed)
        (tmp_path / "in.test").write_text(script.replace(*edit))
        return run(*launcher, LMP, "-in", "in.test", cwd=tmp_path, succeeds=succeeds)

    return simulate


def thermo(output):
    """Return the table of the last run, as a dictionary of columns."""
    head, *rows = re.findall(r"^ *(Step .*?)^Loop time", output, re.S | re.M)[-1].splitlines()
    rows = [row.split() for row in rows if not row.startswith("WARNING")]
    return dict(zip(head.split(), np.array(rows, float).T, strict=True))


def last_dump(folder, count):
    """Return the rows of the last frame, in the order in which LAMMPS holds the atoms."""
    return np.loadtxt((folder / "atoms.dump").read_text().splitlines()[-count:], ndmin=2)


def assert_equals_ase(output, folder, atoms, stock):
    rows, table = last_dump(folder, len(atoms)), thermo(output)
    rows = rows[rows[:, 0].argsort()]
    atoms.calc = stock
    assert table["PotEng"][-1] == pytest.approx(atoms.get_potential_energy(), abs=1e-5 * len(atoms))
    np.testing.assert_allclose(rows[:, 5:8], atoms.get_forces(), atol=1e-4)
    np.testing.assert_allclose(rows[:, 8], atoms.get_potential_energies(), atol=3e-5)
    # LAMMPS gives the pressure in bar, in the order xx, yy, zz, xy, xz, yz.
    expected = -atoms.get_stress()[[0, 1, 2, 5, 4, 3]] / units.bar
    pressure = [table[f"c_pressure[{k}]"][-1] for k in range(1, 7)]
    margin = 1e-4 * np.abs(expected).max() + 1e-6
    np.testing.assert_allclose(pressure, expected, atol=margin)
    np.testing.assert_allclose(-rows[:, 9:].sum(0) / atoms.get_volume(), expected, atol=margin)


def sheared_salt():
    """Return three elements in a triclinic cell that is narrower than the cutoff."""
    atoms = bulk("NaCl", "rocksalt", 5.6).repeat((2, 1, 2))
    atoms.symbols[2] = "K"
    cell = [[7.9, 0, 0], [1.7, 3.5, 0], [-3.1, 1.2, 6.6]]
    atoms.set_cell(cell, scale_atoms=True)
    atoms.rattle(0.1)
    atoms.wrap()
    return atoms


def slab():
    atoms = water(8)
    atoms.center(vacuum=0.5, axis=2)
    atoms.pbc = True, True, False
    atoms.wrap()
    return atoms


STRUCTURES = {
    "water": lambda: water(16),
    "triclinic": sheared_salt,
    "slab": slab,
    "no-pairs": lambda: Atoms("SiO", [[1, 1, 1], [9, 1, 1]], cell=[20] * 3, pbc=True),
    "one-atom": lambda: Atoms("Cu", cell=[2.4, 2.5, 2.6], pbc=True),
}


@pytest.mark.parametrize("package", [TABLES, EXACT], ids=["tables", "exact"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_energy_forces_and_pressure_equal_the_stock_models(name, package, lammps, stock, tmp_path):
    atoms = STRUCTURES[name]()
    assert_equals_ase(lammps(atoms, package=package), tmp_path, atoms, stock)


def test_a_barostat_moves_a_triclinic_cell_while_the_atoms_are_reordered(lammps, stock, tmp_path):
    atoms = sheared_salt().repeat((1, 2, 1))
    commands = """
        velocity all create 600 1 mom yes
        timestep 0.002
        fix barostat all nph tri 0 0 0.3
        dump_modify atoms every 40
        run 40
    """
    output = lammps(atoms, commands)
    ids = last_dump(tmp_path, len(atoms))[:, 0]
    assert (ids != np.sort(ids)).any()
    final = ase.io.read(tmp_path / "final.data", format="lammps-data", atom_style="atomic")
    assert np.abs(final.cell - atoms.cell)[np.tril_indices(3)].min() > 1e-3
    assert_equals_ase(output, tmp_path, final, stock)
    # A barostat conserves this sum only if the virial is the derivative of the energy.
    table = thermo(output)
    assert np.ptp(table["Econserve"]) < 0.01 * np.ptp(table["PotEng"])


def test_a_run_conserves_energy_as_the_square_of_the_step(lammps):
    drifts = []
    for steps in 50, 100:
        commands = f"velocity all create 300 1\ntimestep {0.02 / steps}\nfix move all nve"
        table = thermo(lammps(water(8), f"{commands}\nrun {steps}"))
        drifts.append(np.ptp(table["PotEng"] + table["KinEng"]))
    assert np.ptp(table["PotEng"]) > 0.3
    assert drifts[1] < 0.005 * np.ptp(table["PotEng"])
    assert 3 < drifts[0] / drifts[1] < 5


def test_atoms_may_be_deleted_between_runs(lammps, stock, tmp_path):
    atoms = water(8)
    commands = """
        run 0
        group first id 1:3
        delete_atoms group first compress no
        dump_modify atoms every 1
        run 1
    """
    output = lammps(atoms, commands)
    assert_equals_ase(output, tmp_path, atoms[3:], stock)


def test_the_example_script_runs(tmp_path):
    variables = {"plugin": PLUGIN, "keyreduce_package": TABLES, "steps": 20}
    flags = [word for pair in variables.items() for word in ("-var", *pair)]
    output = run(LMP, "-in", ROOT / "examples/lammps/in.water", *flags, cwd=tmp_path)
    table = thermo(output)
    assert "WARNING" not in output
    assert 100 < table["Temp"][-1] < 600
    assert 0 < abs(table["Density"][-1] - table["Density"][0]) < 0.1


def test_a_fix_that_comes_too_early_draws_a_warning(lammps):
    output = lammps(water(1), edit=("fix keyreduce", "fix hold all setforce 0 0 0\nfix keyreduce"))
    assert "fix hold comes before fix keyreduce" in output


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"units": "real"}, "needs `units metal`, got `units real`"),
        ({"elements": "O Hx"}, "does not know the element 'Hx'. It knows Ac"),
        ({"elements": "O"}, "an element for each of the 2 atom types, got 1"),
        ({"package": "absent.pt2"}, "there is no file absent.pt2"),
        ({"package": "structure.data"}, "cannot load structure.data as an AOTInductor package"),
        ({"edit": ("variable keyreduce_elements", "#")}, "variable keyreduce_elements string"),
        ({"edit": ("fix keyreduce", "#")}, "the script needs the line: fix keyreduce all external"),
        ({"commands": "set atom 1*2 x 1 y 1 z 1\nrun 0"}, "two atoms are at the same position"),
    ],
)
def test_a_bad_script_is_refused(changed, message, lammps, tmp_path):
    assert message in lammps(water(1), succeeds=False, **changed)
    assert message in (tmp_path / "log.lammps").read_text()
    assert not (tmp_path / "final.data").exists()


def test_a_plugin_that_does_not_load_stops_the_run(lammps):
    output = lammps(water(1), edit=(str(PLUGIN), "absent.so"), succeeds=False)
    assert "callback function not set" in output


def test_two_ranks_are_refused(lammps):
    launcher = LMP.with_name("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 2
    assert "one MPI rank, got 2" in lammps(water(8), launcher=launcher, succeeds=False)
