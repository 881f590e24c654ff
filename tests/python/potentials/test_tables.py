"""`accelerate(model, tabulate=True)`: its accuracy, and that its tables are never stale."""

import copy
import logging

import keyreduce
import numpy as np
import pytest
import torch
from support.models import (
    QUICK,
    Atoms,
    Pair,
    assert_near,
    bulk,
    crystal,
    each_of,
    ethanol,
    molecule,
    path_of,
    small_water,
    water,
)

pytestmark = pytest.mark.no_kernels


def uses_tables(pair, batch=None):
    path = path_of(lambda: pair.predict(pair.fast, batch or pair.batch()))
    assert path in ("exact", "tables")
    return path == "tables"


@each_of(
    *QUICK,
    "NequIP-M",
    "NequIP-cutoffs",
    "MACE-medium",
    "MACE-density",
    "MACE-late-cutoff",
    "MACE-nonlinear",
)
def test_results_are_within_the_tolerance(name):
    pair = Pair(name, tabulate=True)
    batch = pair.batch(small_water(), crystal(), ethanol())
    assert uses_tables(pair, batch)
    pair.assert_agree(batch)


def many_structures():
    def rattled(atoms, squeeze=1.0):
        atoms.set_cell(atoms.cell * squeeze, scale_atoms=True)
        atoms.rattle(0.06, seed=3)
        return atoms

    solids = [
        bulk("Cu", cubic=True),
        bulk("Si", cubic=True),
        bulk("Fe", cubic=True),
        bulk("NaCl", "rocksalt", a=5.64, cubic=True),
        bulk("ZnO", "wurtzite", a=3.25, c=5.21),
    ]
    gases = [molecule(one, vacuum=6) for one in ("C6H6", "CH3CONH2", "SO2", "H2", "SiCl4")]
    for atoms in [water(8), *solids, *gases]:
        yield from (rattled(atoms.copy(), squeeze) for squeeze in (1, 0.85, 0.6))
    for distance in 0.05, 0.2, 0.5:
        yield Atoms("OH2", [(0, 0, 0), (distance, 0, 0), (0, 1, 0)], cell=[12] * 3)


@each_of("SevenNet-0", "SevenNet-l3i5", quick=())
def test_trained_forces_in_liquids_crystals_and_molecules_also_when_squeezed(name):
    # In float32, rounding alone exceeds this tolerance where atoms are very close.
    pair = Pair(name, torch.float64, tabulate=True)
    exact = keyreduce.accelerate(copy.deepcopy(pair.stock))
    for atoms in many_structures():
        batch = pair.batch(atoms)
        assert_near(*([pair.predict(one, batch).forces] for one in (pair.fast, exact)), 1e-6)


@pytest.mark.slow
def test_the_energy_drifts_no_more_than_with_the_exact_model():
    pair = Pair("SevenNet-0", tabulate=True)
    import md

    drifts = []
    for model in pair.fast, keyreduce.accelerate(pair.stock):
        atoms = md.with_velocities(water(4), 300)
        energies = md.simulate("", pair.package.calculator(model), atoms, 2000, 0.25).energies
        drifts.append(abs(np.mean(energies[-500:]) - np.mean(energies[:500])))
    print(f"drift in eV per atom, with tables and without: {drifts}")
    # The two trajectories part, so the drifts agree only within the noise of the integrator.
    assert drifts[0] <= drifts[1] + 2e-5


@each_of("NequIP", "MACE", "SevenNet-0", quick=("NequIP", "MACE"))
def test_tables_follow_an_edit_of_the_parameters(name):
    pair = Pair(name, tabulate=True)
    before = pair.predict(pair.fast, pair.batch()).forces
    for model in pair.fast, pair.stock:
        for parameter in model.parameters():
            parameter.data *= 1.02
    assert uses_tables(pair)
    assert not torch.allclose(pair.predict(pair.fast, pair.batch()).forces, before, rtol=0.01)
    pair.assert_agree()


@each_of("NequIP", "MACE")
def test_gradients_of_the_radial_network_are_exact_or_an_error(name):
    pair = Pair(name, tabulate=True)
    with pytest.raises(RuntimeError, match=r"radial table has no gradients.*model\.train\(\)"):
        parameter_gradients(pair, pair.fast)
    pair.fast.train(), pair.stock.train()
    assert not uses_tables(pair)
    assert_near(*(parameter_gradients(pair, model) for model in (pair.fast, pair.stock)), 1e-4)
    pair.fast.eval()
    assert uses_tables(pair)


def parameter_gradients(pair, model):
    """Give the gradients of the energy, from a pass that computes no forces."""
    batch = pair.batch()
    if hasattr(model, "is_graph_model"):
        energy = model.model.func(batch)["total_energy"]
    else:
        energy = model(batch, compute_force=False)["energy"]
    found = torch.autograd.grad(energy.sum(), list(model.parameters()), allow_unused=True)
    return [torch.cat([one.flatten() for one in found if one is not None])]


@each_of(*QUICK, quick=())
def test_edges_beyond_the_cutoff_as_from_a_list_with_a_skin(name):
    pair = Pair(name, tabulate=True)
    batch = pair.batch()
    lengths = "edge_vec", "pos", "positions", "cell", "shifts"
    pair.assert_agree({k: 1.1 * v if k in lengths else v for k, v in batch.items()})


@pytest.mark.slow
def test_a_block_whose_weights_see_more_than_the_distance_gets_a_warning():
    pair = Pair("MACE-attention")
    with pytest.warns(UserWarning, match="gets no table"):
        keyreduce.accelerate(pair.fast, tabulate=True)
    assert path_of(lambda: pair.predict(pair.fast, pair.batch())) == "both"
    pair.assert_agree(tolerance=5e-5)


def fits_during(call, caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO, "keyreduce"):
        call()
    return caplog.text.count("fitted")


@pytest.mark.parametrize("most_bytes", [1 << 26, pytest.param(0, marks=pytest.mark.slow)])
def test_each_pair_of_elements_that_occurs_is_fitted_once(most_bytes, caplog, monkeypatch):
    pair = Pair("MACE-density", tabulate=True)
    if most_bytes == 0:
        monkeypatch.setattr("keyreduce.potentials._tables._MOST_BYTES", most_bytes)
    # The model has two layers. No edge joins the two structures of a batch.
    steps = [([small_water()], 3), ([crystal()], 3), ([small_water(), crystal()], 0)]
    for structures, pairs in [*steps, ([ethanol()], 2), ([crystal()], 0)]:
        batch = pair.batch(*structures)
        assert fits_during(lambda batch=batch: pair.assert_agree(batch), caplog) == 2 * pairs
        assert uses_tables(pair, batch)


@pytest.mark.slow
def test_there_is_no_limit_on_the_pairs_of_elements():
    pair, atoms = Pair("MACE-density", tabulate=True), bulk("Si", cubic=True).repeat((2, 1, 1))
    atoms.numbers = 1 + np.arange(len(atoms)) % 10
    atoms.rattle(0.1, seed=1)
    assert uses_tables(pair, pair.batch(atoms))
    pair.assert_agree(pair.batch(atoms))


def test_one_table_serves_all_cutoffs_per_pair(caplog):
    pair = Pair("NequIP-cutoffs", tabulate=True)
    batch = pair.batch(small_water(), crystal(), ethanol())
    assert fits_during(lambda: pair.assert_agree(batch), caplog) == 2


@each_of("MACE-density", "MACE-nonlinear", quick=())
def test_a_trace_has_all_pairs_of_the_elements_that_were_met(name):
    from torch.fx.experimental.proxy_tensor import make_fx

    pair = Pair(name, tabulate=True)
    pair.fast.requires_grad_(False)

    def energy(model, batch):
        return model(dict(batch), compute_force=False)["energy"].detach()

    def dimer(symbols):
        return pair.batch(Atoms(symbols, [(0, 0, 0), (1, 0, 0)], cell=[12] * 3))

    energy(pair.fast, dimer("OH"))
    program = make_fx(lambda batch: energy(pair.fast, batch))(dimer("OH"))
    assert path_of(lambda: program(dimer("O2"))) == "tables"
    assert_near([program(dimer("O2"))], [energy(pair.stock, dimer("O2"))], 5e-5)
    with pytest.raises(RuntimeError, match="an element or a distance that the radial tables lack"):
        program(dimer("CO"))
