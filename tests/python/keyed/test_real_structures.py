"""Reduced gradient blocks against finite differences of reduced values, on real structures."""

import keyreduce
import numpy as np
import pytest
import torch
from descriptors import Basis
from structures import read_structures
from support.entry_points import each_op

pytestmark = pytest.mark.no_kernels
STEP = 1e-6


def reduced(basis, structures, op):
    values, keys, positions, positions_keys, cell, cell_keys = basis.describe(structures)
    if op == "prod":
        # Every column is 0 for several atoms, so its product would have no gradient to check.
        values, positions, cell = 1 + values / 16, positions / 16, cell / 16
    return keyreduce.by_key(values, keys, 0, op, [positions, cell], [positions_keys, cell_keys])


@each_op
@pytest.mark.parametrize("file", ["ethanol_reduced_100.xyz", "dataset.xyz"])
def test_position_and_strain_gradients(op, file, data_dir):
    random = np.random.default_rng(0)
    structures = read_structures(data_dir / "structures" / file)[:2]
    for atoms in structures:
        # Atoms that a crystal's symmetry makes equal would tie, where there is no derivative.
        atoms.positions += random.normal(0, 0.01, atoms.positions.shape)
    # So short that most atoms have no gradient row for most others.
    basis = Basis(structures, cutoff=2.5)
    moves = [random.normal(size=atoms.positions.shape) for atoms in structures]
    strain = random.normal(size=(3, 3))

    def moved(step):
        copies = [atoms.copy() for atoms in structures]
        for atoms, move in zip(copies, moves, strict=True):
            atoms.positions += step * move
        return copies

    def strained(step):
        copies = [atoms.copy() for atoms in structures]
        for atoms in copies:
            atoms.positions += step * atoms.positions @ strain
            atoms.cell = atoms.cell[:] + step * atoms.cell[:] @ strain
        return copies

    values, _, (positions, cell), (positions_keys, _) = reduced(basis, structures, op)
    along_moves = torch.zeros_like(values)
    for (row, system, atom), gradient in zip(positions_keys.tolist(), positions, strict=True):
        along_moves[row] += torch.from_numpy(moves[system][atom]) @ gradient
    along_strain = torch.einsum("sabf,ab->sf", cell, torch.from_numpy(strain))

    for analytic, changed in ((along_moves, moved), (along_strain, strained)):
        ahead, behind = (reduced(basis, changed(step), op)[0] for step in (STEP, -STEP))
        assert analytic.abs().max() > 0.01
        torch.testing.assert_close(analytic, (ahead - behind) / (2 * STEP), rtol=1e-5, atol=1e-6)
