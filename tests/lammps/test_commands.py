"""The pair style works with the commands of LAMMPS that ask more of it than a plain run does."""

import numpy as np
import pytest
from ase import Atoms, units
from support.frozen import STORED, compute, crystal, stored
from support.lammps import DRIFT, assert_matches_evaluator, simulate
from water import water

pytestmark = pytest.mark.slow
# The stored potential has random weights, so it needs short steps.
DYNAMICS = "velocity all create 300 1\ntimestep 0.00002\nfix move all nve\n"
LENNARD_JONES = "0.01 2.0"


def assert_is_sum(frame, evaluated, rest, seen=slice(None)):
    """`evaluated` is the evaluator's result for the atoms `seen`, and `rest` the other style's."""
    for name in "forces", "energies", "virials":
        difference = getattr(frame, name) - getattr(rest, name)
        expected = np.zeros_like(difference)
        expected[seen] = getattr(evaluated, name)
        assert np.abs(getattr(rest, name)).max() > 0.1
        np.testing.assert_allclose(difference, expected, rtol=0, atol=1e-7)
    assert frame.energy - rest.energy == pytest.approx(evaluated.energy, abs=1e-7)
    np.testing.assert_allclose(frame.stress - rest.stress, evaluated.stress, rtol=0, atol=1e-7)


@pytest.mark.parametrize("ranks", [1, 4])
def test_hybrid_leaves_out_the_atoms_of_another_style(ranks, double, tmp_path):
    atoms = water(16)
    atoms.symbols[::7] = "Ar"
    # The types are O, H and Ar.
    argon = f"pair_coeff * 3 lj/cut {LENNARD_JONES}"
    pair = "pair_style hybrid keyreduce lj/cut 6\npair_coeff * * keyreduce {file} O H NULL\n"
    frame = simulate(tmp_path, atoms, double, DRIFT, ranks=ranks, pair=pair + argon).frame()
    pair = "pair_style hybrid zero 4 lj/cut 6\npair_coeff * * zero\n"
    rest = simulate(tmp_path, atoms, double, DRIFT, pair=pair + argon).frame()
    seen = atoms.numbers != 18
    assert_is_sum(frame, compute(stored("float64"), frame.atoms[seen]), rest, seen)


@pytest.mark.parametrize("ranks", [1, 4])
def test_hybrid_overlay_adds_another_style(ranks, double, tmp_path):
    pair = f"""pair_style hybrid/overlay lj/cut 8 keyreduce
        pair_coeff * * lj/cut {LENNARD_JONES}
        pair_coeff * * keyreduce {{file}} O H"""
    frame = simulate(tmp_path, water(16), double, DRIFT, ranks=ranks, pair=pair).frame()
    pair = f"pair_style lj/cut 8\npair_coeff * * {LENNARD_JONES}"
    rest = simulate(tmp_path, water(16), STORED, DRIFT, pair=pair).frame()
    assert_is_sum(frame, compute(stored("float64"), frame.atoms), rest)


def test_a_float32_and_a_float64_potential_in_one_run(double, tmp_path):
    pair = f"""pair_style hybrid/scaled 1 keyreduce 2 keyreduce
        pair_coeff * * keyreduce 1 "{STORED}" O H
        pair_coeff * * keyreduce 2 "{double}" O H"""
    frame = simulate(tmp_path, water(16), STORED, DRIFT, ranks=2, pair=pair).frame()
    expected = compute(stored("float64"), frame.atoms)
    np.testing.assert_allclose(frame.forces, 3 * expected.forces, rtol=0, atol=2e-3)


def test_a_potential_is_replaced_between_runs(double, tmp_path):
    commands = f'run 1\npair_coeff * * "{double}" O H\nrun 1\npair_coeff * * "{STORED}" Si C\nrun 1'
    simulation = simulate(tmp_path, water(16), STORED, commands, ranks=2)
    assert_matches_evaluator(simulation.frame(1), stored())
    assert_matches_evaluator(simulation.frame(2), stored("float64"))
    last = simulation.frame(3)
    last.atoms.numbers = np.where(last.atoms.numbers == 8, 14, 6)
    assert_matches_evaluator(last, stored())


@pytest.mark.parametrize(
    "setting", ["min_style cg", "min_style fire", "fix cell all box/relax tri 0"]
)
def test_a_minimiser_reports_the_energy_of_each_atom(setting, tmp_path):
    simulation = simulate(tmp_path, crystal(), STORED, f"{setting}\nminimize 0 0 5 50", ranks=2)
    assert simulation.table["PotEng"][-1] < simulation.table["PotEng"][0] - 0.01
    for step in 2, None:
        assert_matches_evaluator(simulation.frame(step), stored())


def test_respa_moves_the_atoms_as_verlet_does(tmp_path):
    verlet = simulate(tmp_path, water(16), STORED, DYNAMICS + "run 20", ranks=2).frame()
    commands = DYNAMICS + "run_style respa 2 3\nrun 20"
    simulation = simulate(tmp_path, water(16), STORED, commands, ranks=2)
    assert "r-RESPA" in simulation.output
    assert_matches_evaluator(simulation.frame(), stored())
    np.testing.assert_allclose(
        simulation.frame().atoms.positions, verlet.atoms.positions, atol=1e-6
    )


def test_a_run_goes_on_from_a_restart_file_on_other_ranks(tmp_path):
    commands = DYNAMICS + "run 10\nwrite_restart halfway\nrun 10"
    whole = simulate(tmp_path, water(16), STORED, commands, ranks=2).frame()
    edits = {"read_data structure.data": "read_restart halfway"}
    resumed = simulate(
        tmp_path,
        water(16),
        STORED,
        "timestep 0.00002\nfix move all nve\nrun 10",
        ranks=3,
        edits=edits,
    ).frame(20)
    np.testing.assert_allclose(resumed.atoms.positions, whole.atoms.positions, atol=1e-6)
    assert_matches_evaluator(resumed, stored())


def test_the_plugin_is_loaded_again_after_clear(tmp_path):
    commands = "if $(is_defined(variable,again)) then quit\nvariable again index 1\n"
    commands = f"run 0\n{commands}clear\njump in.test"
    simulation = simulate(tmp_path, water(16), STORED, commands, threads=2)
    assert len(simulation.tables) == 2
    assert_matches_evaluator(simulation.frame(), stored())


def test_atoms_are_deleted_until_none_is_left(tmp_path):
    commands = """
        group first id 1:3
        delete_atoms group first
        run 1
        delete_atoms group all
        run 1
    """
    simulation = simulate(tmp_path, water(8), STORED, commands, ranks=2)
    assert len(simulation.frame(1).atoms) == 21
    assert_matches_evaluator(simulation.frame(1), stored())
    assert simulation.table["PotEng"][-1] == 0


def test_the_heat_flux_takes_all_nine_components_of_the_virial(double, tmp_path):
    commands = """
        velocity all set 0 0 0
        group oxygen type 1
        velocity oxygen set 1 -2 3 units box
        compute kinetic all ke/atom
        compute flux all heat/flux kinetic energies virials
        fix print all ave/time 1 1 1 c_flux[*] file flux format " %.15g"
        run 0
    """
    frame = simulate(tmp_path, water(16), double, commands, ranks=2).frame()
    total, carried = np.loadtxt(tmp_path / "flux")[1:].reshape(2, 3)
    virial = compute(stored("float64"), frame.atoms).virials[frame.atoms.symbols == "O"].sum(0)
    assert np.abs((virial - virial.T) @ [1, -2, 3]).max() > 1e-4
    np.testing.assert_allclose(total - carried, virial @ [1, -2, 3], rtol=0, atol=1e-7)


def test_bonded_atoms_stay_neighbours_with_the_weights_that_the_error_names(tmp_path):
    for weights in "1 1 1", "1e-50 1e-50 1e-50":
        commands = f"special_bonds lj/coul {weights}\nrun 0"
        frame = simulate(tmp_path, water(8), STORED, commands, ranks=2, bond=(4, 5)).frame()
        assert_matches_evaluator(frame, stored())


@pytest.mark.parametrize("ranks", [1, 2])
def test_monte_carlo_moves_use_the_model_without_being_told(ranks, tmp_path):
    tables = []
    for option in "", "full_energy":
        fix = f"fix trials all gcmc 1 0 20 2 1 300 0 0.3 {option}"
        simulation = simulate(tmp_path, water(8), STORED, f"{fix}\nrun 5", ranks=ranks)
        assert_matches_evaluator(simulation.frame(), stored())
        tables.append(simulation.table["PotEng"])
    np.testing.assert_array_equal(*tables)
    # At this temperature, a move that raises the energy noticeably is never accepted.
    assert np.diff(tables[0]).max() < 0.2
    assert tables[0][-1] < tables[0][0] - 5


def dilute_gas():
    """Return an atom in a large box, and its energy."""
    atoms = Atoms("H", [[1, 1, 1]], cell=[300] * 3, pbc=True)
    return atoms, compute(stored(), atoms).energy


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_deleted_atom_takes_its_own_energy_along(ranks, tmp_path):
    """An ideal gas has N = V / Λ³ · exp((μ - E) / kT) atoms, if a lone one has the energy E."""
    (atoms, energy), heat = dilute_gas(), units.kB * 1000
    mass, planck = atoms.get_masses()[0], units._hplanck * units.J * units.second
    wavelength = planck / np.sqrt(2 * np.pi * mass * heat)
    potential = energy + heat * np.log(20 * wavelength**3 / atoms.get_volume())
    commands = f"""
        neighbor 2 nsq
        atom_modify sort 0 0
        compute_modify thermo_temp dynamic/dof yes
        fix trials all gcmc 1 20 0 1 1 1000 {potential} 0
        run 150
    """
    simulation = simulate(tmp_path, atoms, STORED, commands, ranks=ranks)
    assert abs(energy) > 100 * heat
    assert simulation.table["Atoms"][20:].mean() == pytest.approx(20, abs=3)
    assert_matches_evaluator(simulation.frame(), stored())


def test_widom_insertion_finds_the_energy_of_a_lone_atom(tmp_path):
    atoms, energy = dilute_gas()
    commands = """
        neighbor 2 nsq
        atom_modify sort 0 0
        fix trials all widom 1 5 1 1 3000
        fix print all ave/time 1 1 1 f_trials[1] file excess format " %.15g"
        run 1
    """
    simulate(tmp_path, atoms, STORED, commands, ranks=2)
    assert np.loadtxt(tmp_path / "excess")[-1, 1] == pytest.approx(energy, abs=1e-4)
