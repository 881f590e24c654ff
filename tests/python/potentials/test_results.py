"""An accelerated model gives the stock model's energies, forces, stress and parameter gradients."""

import copy

import keyreduce
import pytest
import torch
from support.models import (
    MODELS,
    QUICK,
    Atoms,
    Pair,
    assert_near,
    crystal,
    each_of,
    ethanol,
    lone_atom,
    molecule,
    operators_run_by,
    small_water,
    water,
    with_edges,
)

pytestmark = pytest.mark.no_kernels
each_type = pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)], ids=str
)


@each_of(*MODELS, quick=(*QUICK, "MACE-density"))
@each_type
def test_a_batch_and_the_gradients_of_a_loss_on_forces(name, dtype):
    pair = Pair(name, dtype)
    batch = pair.batch(small_water(), lone_atom(), crystal(), ethanol())
    pair.assert_agree(batch)

    def gradients(model):
        energy, forces, stress = pair.predict(model.train(), batch)
        (1e-3 * energy.square().sum() + forces.square().sum() + stress.square().sum()).backward()
        return {key: one.grad for key, one in model.named_parameters() if one.grad is not None}

    ours, theirs = gradients(pair.fast), gradients(pair.stock)
    assert ours.keys() == theirs.keys()
    used = [key for key, one in theirs.items() if one.numel()]
    assert_near([ours[key] for key in used], [theirs[key] for key in used], 10 * pair.tolerance)


@each_of(*QUICK, "NequIP-cutoffs")
def test_unsorted_edges_and_a_list_that_is_not_symmetric(name):
    pair = Pair(name)
    batch = pair.batch()
    order = torch.randperm(batch["edge_index"].shape[1])
    for chosen in order, order[: len(order) * 2 // 3], torch.cat([order, order[:9]]):
        pair.assert_agree(with_edges(batch, chosen))


@each_of(*QUICK)
@pytest.mark.parametrize("tabulate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_lone_atom(name, tabulate):
    pair = Pair(name, tabulate=tabulate)
    batch = pair.batch(lone_atom())
    assert batch["edge_index"].shape[1] == 0
    pair.assert_agree(batch)


@each_of(*QUICK, quick=())
def test_the_packages_own_calculator(name):
    pair, results = Pair(name), []
    for model in pair.fast, pair.stock:
        atoms = small_water()
        atoms.calc = pair.package.calculator(model)
        values = atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()
        results.append([torch.tensor(one) for one in values])
    assert_near(*results, pair.tolerance)
    assert "convolve" in operators_run_by(
        lambda: pair.package.calculator(pair.fast).get_forces(ethanol())
    )


@pytest.mark.parametrize(
    ("name", "option"),
    [("SevenNet-0", "compute_atomic_virial"), ("MACE", "compute_atomic_stresses")],
)
def test_stresses_per_atom_which_rest_on_gradients_per_edge(name, option):
    pair = Pair(name)
    calculators = (
        pair.package.calculator(one, **{option: True}) for one in (pair.fast, pair.stock)
    )
    ours, theirs = ([torch.tensor(one.get_stresses(small_water()))] for one in calculators)
    assert_near(ours, theirs, pair.tolerance)


@pytest.mark.slow
def test_the_ghost_atoms_of_a_parallel_sevennet():
    pair = Pair("SevenNet-0")
    stock = pair.stock.get_submodule("2_convolution")
    stock.is_parallel = True
    fast = keyreduce.accelerate(torch.nn.Sequential(copy.deepcopy(stock)))
    local, ghosts, edges = 4, 7, 30
    inputs = {
        "x": torch.randn(local, stock.convolution.irreps_in1.dim),
        "x_ghost": torch.randn(ghosts, stock.convolution.irreps_in1.dim),
        "edge_attr": torch.randn(edges, 9),
        "edge_embedding": torch.randn(edges, 8),
    }
    leaves = [one.requires_grad_() for one in inputs.values()]
    index = torch.stack([torch.randint(count, (edges,)) for count in (local, local + ghosts)])
    data = inputs | {"edge_index": index, "nlocal": torch.tensor([local])}
    outs = [layer(dict(data))["x"] for layer in (fast, stock)]
    assert len(outs[0]) == local
    assert_near(*([out, *torch.autograd.grad(out.square().sum(), leaves)] for out in outs), 1e-5)


@each_of("NequIP", "MACE", quick=())
def test_ghost_atoms_that_only_send_as_in_an_engine(name):
    pair = Pair(name)
    batch = pair.batch(ethanol())
    destinations = batch["edge_index"][1 if name == "MACE" else 0]
    pair.assert_agree(with_edges(batch, (destinations < 4).nonzero().flatten()))


@pytest.mark.slow
@pytest.mark.parametrize("tabulate", [False, True])
def test_the_hessian_of_mace(tabulate):
    pair = Pair("MACE", torch.float64, tabulate)
    ours, theirs = (
        [torch.tensor(pair.package.calculator(model).get_hessian(crystal()))]
        for model in (pair.fast, pair.stock)
    )
    assert_near(ours, theirs, 1e-4 if tabulate else pair.tolerance)


def test_two_types_with_the_same_embedding_keep_their_own_gradients():
    pair, gradients = Pair("NequIP"), []
    for model in pair.fast, pair.stock:
        embedding = model.model.func.type_embed.embed_module.weight
        embedding.data[:] = embedding.data[0].clone()
        forces = pair.predict(model.train(), pair.batch()).forces
        gradients.append(torch.autograd.grad(forces.square().sum(), embedding))
    assert_near(*gradients, 1e-4)


@each_of(*QUICK)
def test_layers_share_one_graph(name):
    pair = Pair(name)
    counts = operators_run_by(lambda: pair.predict(pair.fast, pair.batch()))
    assert (counts["_graph"], counts["convolve"]) == (1, 5 if name == "SevenNet-0" else 2)
    assert counts.get("contract", 0) == (2 if name == "MACE" else 0)


@pytest.fixture
def small_tiles(monkeypatch):
    """Treat a small system as a large one."""
    limits = {"_MANY_EDGES": 100, "_TILE_BYTES": 1 << 13, "_LEAST_BYTES": 1, "_TABLE_TILE": 128}
    for name, limit in limits.items():
        monkeypatch.setattr(f"keyreduce.potentials._interaction.{name}", limit)
    monkeypatch.setattr("keyreduce.potentials._onednn._LEAST_FOR_ONEDNN", 1)


@each_of("SevenNet", "NequIP", "MACE", "MACE-nonlinear", quick=("NequIP", "MACE"))
@pytest.mark.parametrize("tabulate", [False, True])
@pytest.mark.usefixtures("small_tiles")
def test_a_system_that_is_cut_into_tiles(name, tabulate):
    pair = Pair(name, tabulate=tabulate)
    batch = pair.batch(small_water(), lone_atom(), crystal())
    assert operators_run_by(lambda: pair.predict(pair.fast, batch))["_graph"] > 2
    pair.assert_agree(batch)
    pair.assert_agree(with_edges(batch, torch.randperm(batch["edge_index"].shape[1])))
    if not tabulate:
        test_a_batch_and_the_gradients_of_a_loss_on_forces(name, torch.float32)


@pytest.mark.usefixtures("small_tiles")
def test_second_derivatives_through_weights_that_are_computed_again():
    pair, results = Pair("MACE"), []
    for model in pair.fast, pair.stock:
        forces = model(pair.batch(), training=True)["forces"]
        weights = [one for key, one in model.named_parameters() if "conv_tp_weights" in key]
        hessian = model(pair.batch(), compute_hessian=True)["hessian"]
        results.append([hessian, *torch.autograd.grad(forces.square().sum(), weights)])
    assert_near(*results, 1e-4)


def test_a_large_step_keeps_no_weights_for_the_backward_pass(monkeypatch):
    pair = Pair("MACE")
    batch = pair.batch(water(8))

    def bytes_kept():
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            energy = pair.fast(dict(batch), compute_force=False)["energy"]
        assert energy.requires_grad
        return sum(event.self_cpu_memory_usage for event in profile.events())

    monkeypatch.setattr("keyreduce.potentials._interaction._LEAST_BYTES", 1)
    whole = bytes_kept()
    monkeypatch.setattr("keyreduce.potentials._interaction._MANY_EDGES", 100)
    assert bytes_kept() < whole / 3


def test_onednn_meets_few_sizes_while_the_number_of_edges_changes(monkeypatch):
    pair, sizes, convolution = Pair("NequIP"), [], torch.mkldnn_convolution

    def watched(image, *others):
        sizes.append(image.shape[2])
        return convolution(image, *others)

    monkeypatch.setattr("keyreduce.potentials._interaction._LEAST_BYTES", 1)
    monkeypatch.setattr("keyreduce.potentials._onednn._LEAST_FOR_ONEDNN", 1)
    monkeypatch.setattr(torch, "mkldnn_convolution", watched)
    batch = pair.batch(water(8))
    for count in range(520, 550):
        pair.predict(pair.fast, with_edges(batch, torch.arange(count)))
    assert len(sizes) == 120
    assert len(set(sizes)) == 2
    pair.assert_agree(with_edges(batch, torch.arange(521)))


def test_a_known_gradient_by_edge_vectors_and_a_known_energy_with_a_hook():
    pair = Pair("SevenNet-0")
    model = pair.fast
    batch = pair.batch(Atoms("HF", [(0, 0, 0), (1, 0, 0)], cell=[20] * 3))
    order = batch["edge_index"][0].argsort()
    water_batch = pair.batch(molecule("H2O", vacuum=8))
    model.delete_module_by_key("force_output")
    (gradient,) = torch.autograd.grad(model(batch)["inferred_total_energy"], batch["edge_vec"])
    assert gradient[order, 0].tolist() == pytest.approx([1.330, -0.975], abs=1e-3)

    def halve(_, __, data):
        data["edge_embedding"] = data["edge_embedding"] / (1 + (data["edge_index"][1:].T == 0))

    model.edge_embedding.register_forward_hook(halve)
    assert model(water_batch)["inferred_total_energy"].item() == pytest.approx(-12.020, abs=1e-3)


@pytest.mark.slow
def test_sevennet_with_modalities():
    pytest.importorskip("sevenn", reason="needs sevenn, which `make test-potentials` installs")
    from sevenn.calculator import SevenNetCalculator

    calculator = SevenNetCalculator("7net-mf-0", modal="R2SCAN", device="cpu")
    expected = [torch.tensor(calculator.get_forces(crystal()))]
    for tabulate in False, True:
        keyreduce.accelerate(calculator, tabulate).reset()
        assert_near([torch.tensor(calculator.get_forces(crystal()))], expected, 5e-5)
