"""The pair style of examples/lammps runs exported models. `make test-lammps` builds it."""

import keyreduce
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list
from batches import alloy, batch_of, energies_and_forces
from potential import Potential
from support.frozen import STORED
from support.lammps import BUILT, DRIFT, error_of, launch, simulate, tables_of
from support.paths import ROOT

pytestmark = pytest.mark.slow
PLUGIN, ALLOY = BUILT / "package/keyreduce_package.so", BUILT / "alloy/lammps.pt2"
STYLE = {
    "plugin": PLUGIN,
    "pair": "pair_style keyreduce/package\npair_coeff * * {file} {elements}",
}


@pytest.fixture(scope="module")
def model():
    """The trained model from which the package was made."""
    keyreduce.enable_torchscript()
    model = Potential(["Cu", "Au"]).double()
    model.load_state_dict(torch.jit.load(ALLOY.with_name("potential.pt")).state_dict())
    return model.requires_grad_(False)


def narrow_alloy():
    atoms = alloy(np.random.default_rng(0), (2, 2, 1), 0.1)
    atoms.symbols = "CuAu" * 8
    return atoms


STRUCTURES = {
    "narrow and triclinic": narrow_alloy,
    "one atom": lambda: Atoms("Cu", cell=[2.4, 2.5, 2.6], pbc=True),
    "no pairs": lambda: Atoms("CuAu", [[1, 1, 1], [9, 1, 1]], cell=[20] * 3, pbc=True),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_it_gives_the_results_of_the_model(name, model, tmp_path):
    atoms = STRUCTURES[name]()
    commands = DRIFT if len(atoms) > 1 else "run 0"
    frame = simulate(tmp_path, atoms, ALLOY, commands, threads=2, **STYLE).frame()
    batch = batch_of([frame.atoms], model)
    energy, forces = energies_and_forces(model, batch)
    assert frame.energy == pytest.approx(energy.item(), abs=1e-9)
    np.testing.assert_allclose(frame.forces, forces, rtol=0, atol=1e-9)

    centres, neighbours, vectors = map(
        torch.tensor, neighbor_list("ijD", frame.atoms, model.cutoff)
    )
    graph = keyreduce.SparseGraph.from_edge_index(torch.stack([centres, neighbours]), len(forces))
    energies = model.atomic_energies(batch.species, graph, vectors.requires_grad_())
    (gradients,) = torch.autograd.grad(energies.sum(), vectors)
    terms = -vectors.detach()[:, :, None] * gradients[:, None]
    virials = terms.new_zeros(len(forces), 3, 3).index_add_(0, neighbours, terms)
    np.testing.assert_allclose(frame.energies, energies.detach()[:, 0], rtol=0, atol=1e-9)
    np.testing.assert_allclose(frame.virials, virials, rtol=0, atol=1e-9)
    stress = -virials.sum(0)[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]] / frame.atoms.get_volume()
    np.testing.assert_allclose(frame.stress, stress, rtol=0, atol=1e-9)


def test_the_example_script_conserves_energy(tmp_path):
    variables = "-var", "plugin", PLUGIN, "-var", "package", ALLOY
    (table,) = tables_of(launch("-in", ROOT / "examples/lammps/in.alloy", *variables, cwd=tmp_path))
    assert np.ptp(table["TotEng"]) < 0.01 * np.ptp(table["PotEng"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": 2}, "a package runs on one MPI rank, got 2"),
        ({"edits": {'" Cu Au': '" Cu Ag'}}, "does not know the element 'Ag'. It knows Cu Au"),
        ({"edits": {str(ALLOY): str(STORED)}}, "as an AOTInductor package"),
        ({"commands": "set atom 3*4 x 1 y 1 z 1\nrun 0"}, "are at the same place"),
    ],
)
def test_a_bad_script(options, message, tmp_path):
    assert message in error_of(tmp_path, narrow_alloy(), ALLOY, **STYLE, **options)
