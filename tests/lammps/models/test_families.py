"""Frozen SevenNet, NequIP and MACE in LAMMPS, beside the stock models in float64."""

import functools
import importlib
from types import SimpleNamespace

import keyreduce
import numpy as np
import pytest
from ase import Atoms
from support.frozen import STRUCTURES, crystal
from support.lammps import (
    DRIFT,
    PLUGIN,
    assert_matches,
    assert_matches_evaluator,
    launch,
    layer_of_water,
    simulate,
    tables_of,
)
from support.paths import ROOT
from water import water

pytestmark = pytest.mark.slow
MACES = "MPA-0", "MH-1", "four layers", "one layer", "MP-0 large"
FAMILIES = "7net-0", "everything", "MPA-0"


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """Return a function that freezes a model. It skips the test if the package is missing."""

    @functools.cache
    def freeze(name, dtype="float32", head=None):
        family = importlib.import_module(f"support.stock_{'maces' if name in MACES else 'models'}")
        model, path = family.stock(name), tmp_path_factory.mktemp("frozen") / "model.safetensors"
        potential = keyreduce.freeze(model, ["H", "C", "O", "Si"], dtype, head)
        potential.save(path)
        stock = functools.partial(family.results_of, model, head=head)
        return SimpleNamespace(path=path, potential=potential, stock=stock)

    return freeze


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_gives_the_results_of_the_stock_model(name, ranks, frozen, tmp_path):
    for dtype in "float32", "float64":
        model = frozen(name, dtype)
        simulation = simulate(tmp_path, layer_of_water(), model.path, DRIFT, ranks=ranks)
        first, last = simulation.frame(0), simulation.frame()
        if ranks > 1:
            assert len(set(first.ranks)) < ranks
            assert (first.ranks != last.ranks).any()
        # These domains are far narrower than the cutoff, so rows pass through several ranks.
        dense = simulate(tmp_path, crystal().repeat((1, 2, 2)), model.path, ranks=ranks).frame()
        assert len(set(dense.ranks)) == ranks
        for frame in first, last, dense:
            expected = model.stock(frame.atoms)
            assert_matches(frame, expected, dtype)
            assert_matches_evaluator(frame, model.potential)
            if "virials" in expected:
                # Only SevenNet gives virials per atom, and only these six components.
                ours = frame.virials[:, [0, 1, 2, 0, 1, 2], [0, 1, 2, 1, 2, 0]]
                np.testing.assert_allclose(ours, expected["virials"], rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "name", ["l4", "l3-parity", "l4-parity", "linear-radial", "one layer", "MP-0 large"]
)
def test_other_degrees_channels_and_depths(name, frozen, tmp_path):
    model = frozen(name)
    frame = simulate(tmp_path, water(8), model.path, ranks=2).frame()
    assert_matches(frame, model.stock(frame.atoms))


@pytest.mark.parametrize(
    ("name", "heads"),
    [("omni", ["mpa", "omat24"]), ("MH-1", ["pbe", "spice"]), ("four layers", ["pbe", "r2scan"])],
)
def test_it_runs_the_head_that_was_frozen(name, heads, frozen, tmp_path):
    energies = []
    for head in heads:
        model = frozen(name, head=head)
        simulation = simulate(tmp_path, water(8), model.path, ranks=2)
        frame = simulation.frame()
        assert head in simulation.output
        assert_matches(frame, model.stock(frame.atoms))
        energies.append(frame.energy)
    assert abs(energies[0] - energies[1]) > 1


@pytest.mark.parametrize("structure", ["slab", "molecule", "one atom in 1.1 A", "out of range"])
@pytest.mark.parametrize("name", FAMILIES)
def test_open_boundaries_and_narrow_cells(name, structure, frozen, tmp_path):
    model = frozen(name, "float64")
    frame = simulate(tmp_path, STRUCTURES[structure](), model.path, ranks=2).frame()
    assert_matches(frame, model.stock(frame.atoms), "float64")
    assert_matches_evaluator(frame, model.potential)


@pytest.mark.parametrize(
    ("name", "pair", "cutoff"),
    [("7net-0", "CO", 5), ("everything", "CO", 4), ("everything", "HH", 2.5), ("MPA-0", "CO", 4.5)],
)
def test_a_dimer_across_two_ranks_up_to_beyond_its_cutoff(name, pair, cutoff, frozen, tmp_path):
    model, distances = frozen(name, "float64"), [0.05, 0.4, 1.2, cutoff - 1e-7, cutoff + 1e-7]
    atoms = Atoms(pair, [[14.99, 6, 6], [16, 6, 6]], cell=[30, 12, 12], pbc=True)
    commands = "\n".join(f"set atom 2 x {14.99 + one}\nrun 1" for one in distances)
    simulation = simulate(tmp_path, atoms, model.path, commands, ranks=2)
    for step, distance in enumerate(distances, 1):
        frame = simulation.frame(step)
        assert frame.atoms.get_distance(0, 1) == pytest.approx(distance, abs=1e-12)
        assert list(frame.ranks) == [0, 1]
        assert_matches(frame, model.stock(frame.atoms), "float64")


def test_2000_steps_on_two_ranks_conserve_energy(frozen, tmp_path):
    commands = """
        dump_modify all every 2000
        neighbor 0.5 bin
        minimize 0 0 20 40
        velocity all create 600 1 mom yes
        fix move all nve
        run 0
    """
    path, spreads = frozen("7net-0").path, []
    for steps, step in (200, 0.0005), (2000, 0.00025):
        simulation = simulate(
            tmp_path, water(8), path, f"{commands}\ntimestep {step}\nrun {steps}", ranks=2
        )
        table = simulation.table
        total = table["PotEng"] + table["KinEng"]
        spreads.append(np.ptp(total[: round(0.1 / step)]))
    print(f"range {np.ptp(total):.2g} eV, drift {total[-400:].mean() - total[:400].mean():.2g} eV")
    assert len(total) == 2001
    assert np.ptp(total) < 0.01 * np.ptp(table["PotEng"])
    assert abs(total[-400:].mean() - total[:400].mean()) < 2e-5 * 24
    # What is left is the error of the integrator, which goes with the square of the step.
    assert 3 < spreads[0] / spreads[1] < 5


def test_a_barostat_conserves_its_energy_in_a_triclinic_cell(frozen, tmp_path):
    """That holds only if the virial is the derivative of the energy."""
    model, atoms = frozen("7net-0"), crystal().repeat((1, 2, 2))
    commands = "velocity all create 600 1 mom yes\nfix barostat all nph tri 0 0 0.1\nrun 60"
    simulation = simulate(tmp_path, atoms, model.path, commands, ranks=2)
    first, last = simulation.frame(0), simulation.frame()
    assert np.abs(last.atoms.cell - first.atoms.cell)[np.tril_indices(3)].min() > 1e-4
    assert np.ptp(simulation.table["Econserve"]) < 0.01 * np.ptp(simulation.table["PotEng"])
    assert_matches(last, model.stock(last.atoms))


def test_the_example_script_runs(frozen, tmp_path):
    variables = {"plugin": PLUGIN, "potential": frozen("7net-0").path, "steps": 20}
    flags = [word for pair in variables.items() for word in ("-var", *pair)]
    output = launch("-in", ROOT / "examples/lammps/in.water", *flags, ranks=2, cwd=tmp_path)
    table = tables_of(output)[-1]
    assert "WARNING" not in output
    assert 100 < table["Temp"][-1] < 600
    assert 0 < abs(table["Density"][-1] - table["Density"][0]) < 0.1
