"""What the evaluator computes, with the stored potentials. No model package is needed."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from keyreduce_runtime import Potential
from support.frozen import (
    EXPECTED,
    FAMILIES,
    STORED,
    STRUCTURES,
    Atoms,
    assert_within_contract,
    compute,
    crystal,
    dimer,
    stored,
    water,
)

pytestmark = pytest.mark.no_kernels
each_family = pytest.mark.parametrize("family", FAMILIES)


def assert_same_bits(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one, other)


def assert_close(first, second, tolerance=1e-9):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-13, atol=tolerance)


@each_family
@pytest.mark.parametrize("name", STRUCTURES)
def test_the_stored_file_gives_its_models_results(name, family):
    record = json.loads(EXPECTED.with_stem(family).read_text())[name]
    given = [record[key] for key in ("numbers", "positions", "cell", "pbc")]
    result = Potential.load(STORED.with_stem(family)).compute(*given)
    assert_within_contract(result, record, "float32")
    np.testing.assert_allclose(result.energies, record["energies"], rtol=2e-6, atol=1e-4)


@each_family
@pytest.mark.parametrize("name", ["liquid", "crystal", "slab"])
def test_forces_and_stress_are_derivatives_of_the_energy(name, family):
    from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

    atoms = STRUCTURES[name]()
    atoms.calc = stored("float64", family=family).calculator()
    forces, stress = atoms.get_forces(), atoms.get_stress()
    assert min(np.abs(forces).max(), 100 * np.abs(stress).max()) > 0.1
    np.testing.assert_allclose(calculate_numerical_forces(atoms, 2e-5), forces, rtol=0, atol=1e-6)
    np.testing.assert_allclose(calculate_numerical_stress(atoms, 1e-5), stress, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("symbols", "cutoff"), [("HH", 2.5), ("CC", 3.5), ("OO", 4.0)])
def test_the_energy_and_the_force_end_smoothly_at_the_cutoff_of_a_pair(symbols, cutoff):
    potential = stored("float64")
    near, inside, beyond = (
        compute(potential, dimer(cutoff + step, symbols)) for step in (-0.3, -1e-7, 1e-7)
    )
    assert np.abs(near.forces).max() > 1e-4
    assert not beyond.forces.any()
    assert_close(inside, beyond, 1e-8)


@each_family
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bits_do_not_depend_on_the_threads(dtype, family):
    atoms = water(120)
    first, *others = (compute(stored(dtype, threads, family), atoms) for threads in (1, 2, 3, 64))
    for other in others:
        assert_same_bits(first, other)


@each_family
def test_a_large_cell_gives_the_results_of_its_small_one(family):
    """Here atoms have neighbours in other tiles, and not only their own images."""
    small, potential = crystal(), stored("float64", family=family)
    one, many = compute(potential, small), compute(potential, small.repeat((3, 5, 4)))
    assert_close(
        (many.energy / 60, many.stress, many.forces, many.virials),
        (one.energy, one.stress, np.tile(one.forces, (60, 1)), np.tile(one.virials, (60, 1, 1))),
    )


@pytest.mark.slow
def test_the_total_of_100000_atoms_keeps_its_digits():
    small, potential = water(1), stored()
    one, many = compute(potential, small), compute(potential, small.repeat((32, 32, 33)))
    assert abs(many.energy) > 6e7
    assert many.energy / (32 * 32 * 33) == pytest.approx(one.energy, rel=0, abs=2e-6)


def test_a_float32_total_keeps_the_digits_of_large_energies_per_element():
    atoms = Atoms("Si1000", np.arange(1000)[:, None] * [9, 0, 0])
    lone = compute(stored(), atoms[:1]).energy
    assert lone < -7000
    assert compute(stored(), atoms).energy == pytest.approx(1000 * lone, rel=1e-13)


@each_family
def test_results_do_not_depend_on_earlier_calls(family):
    """Atoms drift, and the cell shrinks and shears, so that the list is kept and rebuilt."""
    random, used, atoms = np.random.default_rng(0), stored("float64", family=family), water(8)
    data = pickle.dumps(used)
    for step in range(60):
        if step < 20:
            atoms.positions += np.linspace(-0.04, 0.04, 72).reshape(24, 3) * (-1) ** np.arange(3)
        elif step < 50:
            strain = np.eye(3) * 0.992 + random.normal(0, 0.002, (3, 3))
            atoms.set_cell(atoms.cell @ strain, scale_atoms=step % 5 > 0)
        else:
            atoms.pbc = random.integers(0, 2, 3)
            atoms.numbers[step % 24] = 6
        assert_close(compute(used, atoms), compute(pickle.loads(data), atoms), 1e-8)


def test_a_cell_may_lack_the_vectors_that_are_not_periodic():
    potential, atoms = stored("float64"), STRUCTURES["slab"]()
    whole = compute(potential, atoms)
    atoms.cell[2] = 0
    atoms.positions[:, 2] -= 100
    flat = compute(potential, atoms)
    assert_close(
        (flat.energy, flat.forces, flat.virials), (whole.energy, whole.forces, whole.virials)
    )
    assert whole.stress.any()
    assert not flat.stress.any()


def test_no_atoms():
    result = stored().compute([], [], [3, 3, 3], True)
    assert result.energy == 0
    assert [one.shape for one in result[1:]] == [(0,), (0, 3), (6,), (0, 3, 3)]


@each_family
def test_several_python_threads_and_both_types_at_once(family):
    potentials = [stored("float32", 2, family), stored("float64", 1, family)]
    calls = [(potentials[step % 2], water(5 + step % 7, step)) for step in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: compute(*call), calls))
    for (potential, atoms), result in zip(calls, results, strict=True):
        assert_same_bits(result, compute(stored(potential.dtype.name, None, family), atoms))


def test_the_calculator():
    atoms, potential = crystal(), stored("float64")
    atoms.calc = pickle.loads(pickle.dumps(potential.calculator()))
    for change in (
        lambda: None,
        lambda: atoms.rattle(0.01),
        lambda: atoms.set_cell(atoms.cell * 1.01),
        lambda: atoms.set_pbc([1, 0, 1]),
        lambda: atoms.set_atomic_numbers([8, 6, 14, 1]),
    ):
        change()
        result = compute(potential, atoms)
        got = atoms.get_potential_energy(force_consistent=True), atoms.get_potential_energies()
        assert_close((*got, atoms.get_forces(), atoms.get_stress()), result[:4])
        assert_close([atoms.get_stresses().sum(0)], [result.stress])
        assert not atoms.calc.calculation_required(atoms, ["energy", "stresses"])


def test_a_copy_of_the_atoms_is_written_with_its_results(tmp_path):
    import ase.io

    atoms = crystal()
    atoms.calc = stored().calculator()
    energy, frame = atoms.get_potential_energy(), copy.deepcopy(atoms)
    assert frame.calc.potential is atoms.calc.potential
    ase.io.write(tmp_path / "frames.traj", [frame, pickle.loads(pickle.dumps(atoms))])
    frames = ase.io.read(tmp_path / "frames.traj", ":")
    assert [one.get_potential_energy() for one in frames] == [energy] * 2


def test_cell_vectors_that_lie_in_one_plane_give_no_stress():
    atoms = crystal()
    atoms.pbc, atoms.calc = [True, True, False], stored().calculator()
    atoms.rotate(37, [1, 2, 3], rotate_cell=True)
    atoms.cell[2] = 0.3 * atoms.cell[0] + 0.7 * atoms.cell[1]
    assert not atoms.get_stress().any()
    assert not atoms.get_stresses().any()


def test_a_pickle_names_only_public_things():
    data = pickle.dumps(stored(threads=3).calculator())
    assert b"keyreduce_runtime._" not in data
    assert repr(pickle.loads(data).potential) == (
        "<Potential of a NequIP of 4 layers: elements [1, 6, 8, 14], cutoff 4, float32>"
    )
