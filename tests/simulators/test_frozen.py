"""Frozen SevenNet-0 gives its calculator's results in OpenMM and metatomic: `make test-engines`."""

import subprocess
import sys
from pathlib import Path

import ase.io
import keyreduce
import numpy as np
import pytest
import torch
from ase.build import bulk
from frozen_for_metatomic import atomistic_model
from frozen_for_openmm import FrozenForOpenMM
from metatensor.torch import Labels
from metatomic.torch import (
    ModelEvaluationOptions,
    ModelOutput,
    load_atomistic_model,
    systems_to_torch,
)
from support.in_openmm import Simulation
from vesin.metatomic import neighbor_lists_for_model
from water import water

# The Makefile has `keyreduce freeze` write this file, where SevenNet is installed.
SEVENNET = Path(__file__).parents[2] / "build/engines/sevennet.safetensors"


@pytest.fixture(scope="module")
def potential():
    return keyreduce.Potential.load(SEVENNET)


def expected_for(potential, atoms):
    return potential.compute(atoms.numbers, atoms.positions, atoms.cell, atoms.pbc)


@pytest.mark.parametrize(("platform", "periodic"), [("Reference", False), ("CPU", True)])
def test_openmm(platform, periodic, potential, tmp_path):
    """The box is narrower than twice the cutoff."""
    atoms = water(16)
    atoms.pbc = periodic
    expected = expected_for(potential, atoms)
    module = FrozenForOpenMM(potential, atoms.numbers.tolist())
    simulation = Simulation(module, atoms, platform, 0.00025, tmp_path)

    energy, forces = simulation.energy_and_forces()
    assert energy == pytest.approx(expected.energy, abs=1e-4)
    np.testing.assert_allclose(forces, expected.forces, rtol=0, atol=5e-5)

    kinetic, total = simulation.energies_after(100)
    assert kinetic > 0.5
    assert total == pytest.approx(expected.energy, abs=0.02 * kinetic)


@pytest.fixture(scope="module")
def saved(potential, tmp_path_factory):
    folder = tmp_path_factory.mktemp("metatomic")
    atomistic_model(potential).save(folder / "model.pt", collect_extensions=folder / "extensions")
    return folder


IN_ASE = """
import sys, ase.io, metatomic_ase, numpy
atoms = ase.io.read("atoms.traj")
atoms.calc = metatomic_ase.MetatomicCalculator("model.pt", extensions_directory="extensions")
numpy.savez(
    "results.npz",
    energies=atoms.get_potential_energies(),
    forces=atoms.get_forces(),
    stress=atoms.get_stress(),
)
assert "keyreduce" not in sys.modules
"""


def test_metatomic_in_a_process_without_keyreduce(potential, saved):
    atoms = water(16)
    ase.io.write(saved / "atoms.traj", atoms)
    subprocess.run([sys.executable, "-c", IN_ASE], cwd=saved, check=True)
    expected = expected_for(potential, atoms)._asdict()
    for name, actual in np.load(saved / "results.npz").items():
        margin = 1e-5 * np.abs(expected[name]).max()
        np.testing.assert_allclose(actual, expected[name], rtol=0, atol=margin, err_msg=name)


def test_metatomic_gives_blocks_per_atom_and_per_system(potential, saved):
    model = load_atomistic_model(str(saved / "model.pt"))
    assert model.capabilities().interaction_range == 5 * potential.cutoff
    structures = water(2), bulk("NaCl", "rocksalt", a=5.6)
    first, second = (expected_for(potential, atoms).energies for atoms in structures)

    def block_of(sample_kind, selected=None):
        systems = systems_to_torch(list(structures), dtype=torch.float64)
        for neighbours in neighbor_lists_for_model("angstrom", model):
            neighbours.add_neighbor_list(systems)
        outputs = {"energy": ModelOutput(unit="eV", sample_kind=sample_kind)}
        options = ModelEvaluationOptions("angstrom", outputs, selected)
        return model(systems, options, check_consistency=True)["energy"].block()

    by_atom, by_system = block_of("atom"), block_of("system")
    assert by_atom.samples.names == ["system", "atom"]
    assert by_atom.samples.values.tolist() == [[0, one] for one in range(6)] + [[1, 0], [1, 1]]
    np.testing.assert_allclose(by_atom.values[:, 0], [*first, *second], rtol=1e-6)
    assert (by_system.samples.names, by_system.samples.values.tolist()) == (["system"], [[0], [1]])
    np.testing.assert_allclose(by_system.values[:, 0], [first.sum(), second.sum()], rtol=1e-6)

    some = block_of("system", Labels(["system", "atom"], torch.tensor([[1, 1], [0, 4], [0, 0]])))
    np.testing.assert_allclose(some.values[:, 0], [first[[0, 4]].sum(), second[1]], rtol=1e-6)
