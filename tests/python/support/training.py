"""Runs a training job under `keyreduce run`, and as a user without keyreduce would."""

import json
import sys

import numpy as np
import pytest

from support.processes import TOOLS, run

pytest.importorskip("ase", reason="needs ase")

from training_jobs import UNDER_KEYREDUCE, without_keyreduce

# A tiny model gains nothing from more threads.
VARIABLES = TOOLS | {"OMP_NUM_THREADS": "1"}
# Each of these makes a `calculator` from a file, and the last piece of code uses it.
SEVENNET = """
from sevenn.calculator import SevenNetCalculator
calculator = SevenNetCalculator({!r}, device="cpu", modal={!r})
"""
MACE = """
from mace.calculators import MACECalculator
calculator = MACECalculator({!r}, device="cpu")
"""
NEQUIP = """
from nequip.integrations.ase import NequIPCalculator
calculator = NequIPCalculator._from_saved_model({!r}, chemical_species_to_atom_type_map=True)
"""
_PRINT_FORCES = """
import ase.io, json
atoms = ase.io.read("valid.extxyz")
atoms.calc = calculator
print("FORCES", json.dumps(atoms.get_forces().tolist()))
"""


def needs(package):
    from importlib.util import find_spec

    reason = f"needs {package}, which `make test-potentials` installs"
    return pytest.mark.skipif(find_spec(package) is None, reason=reason)


def run_fast(folder, *command):
    """Run a command under `keyreduce run`, and require that it accelerated a model."""
    printed = run(*UNDER_KEYREDUCE, *command, cwd=folder, env=VARIABLES)
    assert "keyreduce run: accelerated a" in printed
    assert "keyreduce run: warning" not in printed
    assert "keyreduce.accelerate" not in printed
    return printed


def run_stock(folder, *command):
    return run(*command, cwd=folder, env=without_keyreduce(folder / "stock", VARIABLES))


def forces_of(folder, code, runner=run_stock):
    """Return the forces of the `calculator` that the code makes, on a validation structure."""
    printed = runner(folder, sys.executable, "-c", f"{code}\n{_PRINT_FORCES}")
    return np.array(json.loads(printed.partition("FORCES")[2].splitlines()[0]))


def assert_same(actual, expected, share):
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def train_both(kind, folder, changes, share, launcher=(), **sizes):
    """Train with and without keyreduce, require the same losses, and return the two jobs."""
    fast, stock = (kind(folder / name, changes, **sizes) for name in ("fast", "stock"))
    run_fast(fast.folder, *launcher, *fast.command)
    run_stock(stock.folder, *launcher, *stock.command)
    assert len(set(stock.losses())) > 3
    np.testing.assert_allclose(fast.losses(), stock.losses(), rtol=share)
    return fast, stock
