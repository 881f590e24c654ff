"""The trained potential gives Python's forces in OpenMM and in metatomic: `make test-engines`."""

import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from batches import alloy, batch_of, energies_and_forces
from for_metatomic import atomistic_model
from for_openmm import ForOpenMM
from support.in_openmm import Simulation
from train_potential import train


@pytest.fixture(scope="module")
def problem():
    model, _ = train(steps=40, seed=0)
    atoms = alloy(np.random.default_rng(1), (3, 3, 3), 0.08)
    # OpenMM needs a lower triangular cell.
    atoms.set_cell(np.tril(atoms.cell.array), scale_atoms=True)
    energies, forces = energies_and_forces(model, batch_of([atoms], model))
    assert forces.abs().max() > 0.1
    return model, atoms, energies.item(), forces.numpy()


@pytest.mark.parametrize("platform", ["Reference", "CPU"])
def test_openmm(platform, problem, tmp_path):
    model, atoms, energy, forces = problem
    module = ForOpenMM(model, atoms.get_chemical_symbols())
    simulation = Simulation(module, atoms, platform, 0.002, tmp_path)

    actual_energy, actual_forces = simulation.energy_and_forces()
    assert actual_energy == pytest.approx(energy, abs=1e-9)
    np.testing.assert_allclose(actual_forces, forces, atol=1e-9)

    kinetic, total = simulation.energies_after(50)
    assert kinetic > 1
    assert total == pytest.approx(energy, abs=0.05)


WITHOUT_KEYREDUCE = """
import sys
import ase.io, numpy
from metatomic_ase import MetatomicCalculator

atoms = ase.io.read("atoms.traj")
atoms.calc = MetatomicCalculator(
    "model.pt", extensions_directory="extensions", check_consistency=True
)
numpy.savez("results.npz", energy=atoms.get_potential_energy(), forces=atoms.get_forces())
assert "keyreduce" not in sys.modules
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libkeyreduce" in line})
"""


def test_metatomic(problem, tmp_path):
    model, atoms, energy, forces = problem
    atomistic_model(model).save(tmp_path / "model.pt", collect_extensions=tmp_path / "extensions")
    ase.io.write(tmp_path / "atoms.traj", atoms)
    loaded = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_KEYREDUCE], cwd=tmp_path, text=True
    )
    assert Path(loaded.strip()).is_relative_to(tmp_path / "extensions")
    results = np.load(tmp_path / "results.npz")
    assert results["energy"] == pytest.approx(energy, abs=1e-10)
    np.testing.assert_allclose(results["forces"], forces, atol=1e-10)
