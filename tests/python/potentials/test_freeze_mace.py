"""`freeze` on the real MACE. The reference is always MACE's own calculator in float64."""

import functools
import itertools
from types import SimpleNamespace

import keyreduce
import numpy as np
import pytest
import torch
from support.assertions import raises
from support.frozen import (
    STRUCTURES,
    TOLERANCES,
    Atoms,
    assert_within_contract,
    compute,
    crystal,
    dimer,
)
from support.models import default_type
from support.processes import run_python
from support.stock_maces import ELEMENTS, MACES, Mace, head_of, modules, results_of, stock

QUICK = "MPA-0", "MH-1"
FULL_SIZE = "MPA-0 medium", "MH-1 full"
SMALL = [name for name in MACES if name not in FULL_SIZE]


def each_of(*names):
    marked = [pytest.param(one, marks=[] if one in QUICK else pytest.mark.slow) for one in names]
    return pytest.mark.parametrize("name", marked)


@functools.cache
def frozen(name, dtype):
    return keyreduce.freeze(stock(name), dtype=dtype, head=head_of(name))


def assert_both_types_agree(name, model, atoms, is_extreme=False):
    """In an extreme structure, float32 need only agree if MACE's own float32 does."""
    expected = results_of(model, atoms, head_of(name))
    result = compute(frozen(name, "float64"), atoms)
    # MACE replaces a stress of that size by zero.
    if np.abs(result.stress).max() > 1e10:
        del expected["stress"]
    assert_within_contract(result, expected, "float64")
    np.testing.assert_allclose(result.energies, expected["energies"], rtol=1e-6, atol=1e-5)
    if is_extreme:
        rounded = results_of(stock(name).float(), atoms, head_of(name), "float32")
        try:
            assert_within_contract(SimpleNamespace(**rounded), expected, "float32")
        except AssertionError:
            return
    assert_within_contract(compute(frozen(name, "float32"), atoms), expected, "float32")


@each_of(*MACES)
def test_it_gives_the_results_of_the_stock_model(name):
    model = stock(name)
    for structure, make in STRUCTURES.items():
        print(structure)
        assert_both_types_agree(name, model, make(), structure == "one atom in 1.1 A")


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_spoiling_any_layer_moves_the_forces_beyond_the_tolerance(name):
    """The test above would therefore notice a fault in any of them."""
    model, atoms = stock(name), STRUCTURES["molecule"]()
    # This brings some atoms within the range of the repulsion.
    atoms.positions *= 0.85
    result, random = compute(frozen(name, "float32"), atoms), torch.Generator().manual_seed(0)
    assert_within_contract(result, results_of(model, atoms, head_of(name)), "float32")
    tensors = dict(model.named_parameters())
    if hasattr(model, "pair_repulsion"):
        tensors["repulsion"] = model.pair_repulsion_fn.c
    changes = {}
    for key, tensor in tensors.items():
        # The last bias only shifts the energy, as does the self-connection of a single layer.
        is_shift = key.endswith("linear_2.bias") or (name == "one layer" and "skip_tp" in key)
        if tensor.numel() and not is_shift:
            before = tensor.detach().clone()
            tensor.data *= 1 + 0.2 * torch.randn(tensor.shape, generator=random).sign()
            forces = results_of(model, atoms, head_of(name))["forces"]
            tensor.data = before
            share, least = TOLERANCES["float32"]
            allowed = share * np.linalg.norm(forces, axis=1).max() + least
            changes[key] = np.abs(result.forces - forces).max() / allowed
    assert len(changes) >= 10 * len(model.interactions)
    assert {key: change for key, change in changes.items() if change < 2} == {}


@each_of("MPA-0", "MH-1", "MP-0 medium")
def test_a_dimer_from_almost_no_distance_to_beyond_the_cutoff(name):
    model, cutoff = stock(name), frozen(name, "float32").cutoff
    for distance in 0.05, 0.2, 0.6, 1.1, 2.4, cutoff - 1e-2, cutoff - 1e-7, cutoff + 1e-7:
        print(distance)
        assert_both_types_agree(name, model, dimer(distance, "HSi"), distance < 0.5)


@each_of("MPA-0", "MH-1", "MP-0 medium", "four layers", "MPA-0 medium")
def test_every_point_of_a_dissociation_curve(name):
    """Its forces pass through zero and fade away, and the tolerance then shrinks with them."""
    model, cutoff = stock(name), frozen(name, "float32").cutoff
    distances = [*np.linspace(1.2, cutoff - 0.1, 40), *(cutoff - np.geomspace(1e-3, 0.1, 10))]
    pairs = "CO", "HH", "SiH", *(["STa", "CsF"] if name in FULL_SIZE else [])
    atoms = Atoms()
    for index, (symbols, distance) in enumerate(itertools.product(pairs, distances)):
        atoms += Atoms(symbols, [[20 * index, 0, 0], [20 * index, 0, distance]])
    expected = results_of(model, atoms, head_of(name))["forces"]

    def excess(forces, dtype):
        share, least = TOLERANCES[dtype]
        allowed = share * np.linalg.norm(expected, axis=1) + least
        return (np.abs(forces - expected).max(1) / allowed).max()

    assert excess(compute(frozen(name, "float64"), atoms).forces, "float64") < 1
    # Where large terms cancel, rounding takes MACE's own float32 beyond the tolerance too.
    rounded = results_of(model.float(), atoms, head_of(name), "float32")["forces"]
    ours = compute(frozen(name, "float32"), atoms).forces
    assert excess(ours, "float32") < max(1, excess(rounded, "float32"))


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL_SIZE)
def test_one_small_file_serves_all_elements(name, tmp_path):
    model, random = stock(name), np.random.default_rng(0)
    torch.save(model, tmp_path / "model")
    frozen(name, "float64").save(tmp_path / "frozen")
    assert (tmp_path / "frozen").stat().st_size < 1.2 * (tmp_path / "model").stat().st_size
    for numbers in [1, 1, 55, 55], *random.choice(ELEMENTS, (6, 4)):
        atoms = crystal(1.2)
        atoms.numbers = numbers
        assert_both_types_agree(name, model, atoms)


@pytest.mark.slow
def test_the_tables_of_many_compounds_do_not_pile_up(tmp_path):
    """These tables take over a gigabyte together. A forgotten one comes back the same."""
    frozen("MPA-0 medium", "float64").save(tmp_path / "frozen")
    pairs = list(itertools.combinations(ELEMENTS[::2], 2))
    source = f"""
        from keyreduce_runtime import Potential
        potential = Potential.load({str(tmp_path / "frozen")!r})
        def energy(numbers):
            return potential.compute(numbers, [[0, 0, 0], [0, 0, 2]]).energy
        energies = [energy(numbers) for numbers in {pairs}]
        assert energy({pairs[0]}) == energies[0]
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    assert int(run_python(source)) < 450_000


def test_a_model_with_several_heads_needs_one():
    with raises(ValueError, "freeze", "head", "'pbe', 'r2scan', 'spice'", "None"):
        keyreduce.freeze(stock("MH-1"))
    calculator = Mace().calculator(stock("MH-1"), head="spice")
    potential = keyreduce.freeze(calculator, "C Si")
    other = next(head for head in calculator.available_heads if head != "spice")
    assert repr(other) in keyreduce.freeze(calculator, "C", head=other).origin
    assert calculator.head == "spice"
    assert "a MACE of 2 layers for 'spice'" in repr(potential)
    expected = results_of(stock("MH-1"), crystal(), "spice")
    assert_within_contract(compute(potential, crystal()), expected, "float64")
    assert (
        np.abs(expected["forces"] - compute(frozen("MH-1", "float64"), crystal()).forces).max()
        > 0.01
    )


def test_an_accelerated_float32_model_is_frozen_in_float32():
    potential = keyreduce.freeze(keyreduce.accelerate(stock("MPA-0").float(), tabulate=True))
    assert potential.dtype == "float32"
    expected = results_of(stock("MPA-0"), crystal())
    assert_within_contract(compute(potential, crystal()), expected, "float32")


def test_a_model_without_a_scale_or_the_newer_attributes():
    """The first published models were pickled before those attributes existed."""
    model = stock("MPA-0")
    model.__class__ = modules.MACE
    model.atomic_energies_fn.atomic_energies = model.atomic_energies_fn.atomic_energies[0]
    del model.scale_shift, model.heads, model.radial_embedding.apply_cutoff
    del model.products[0].use_agnostic_product, model.readouts[1].num_heads
    result = compute(keyreduce.freeze(model), crystal())
    assert_within_contract(result, results_of(model, crystal()), "float64")


def test_a_tiny_density_is_fitted_in_float64():
    model = stock("MPA-0")
    model.interactions[0].density_fn[0].weight.data *= 1e-5
    result = compute(keyreduce.freeze(model), crystal())
    assert_within_contract(result, results_of(model, crystal()), "float64")


@pytest.mark.slow
def test_a_block_that_no_path_of_some_degree_reaches():
    with default_type(torch.float64):
        model = Mace.model("2x0e + 2x1o + 2x2e", elements=[6, 14], max_ell=1)
    result = compute(keyreduce.freeze(model), crystal())
    assert_within_contract(result, results_of(model, crystal()), "float64")


def test_lora_must_be_merged():
    from mace.modules.lora import inject_lora, merge_lora_weights

    model = stock("MPA-0")
    with default_type(torch.float64):
        inject_lora(model)
    with raises(ValueError, "freeze", "LoRA", "merge_lora_weights"):
        keyreduce.freeze(model)
    merge_lora_weights(model)
    result = compute(keyreduce.freeze(model), crystal())
    assert_within_contract(result, results_of(model, crystal()), "float64")


def _as_class(name):
    return lambda model: setattr(model, "__class__", getattr(modules, name))


def _with_charges(model):
    model.embedding_specs = {"total_charge": {}, "total_spin": {}}
    model.joint_embedding = torch.nn.Identity()


def _with_attention(model):
    model.interactions[1].__class__ = modules.RealAgnosticAttResidualInteractionBlock


def _with_a_kink(model):
    model.interactions[0].conv_tp_weights[0].act = torch.nn.ReLU()


EDITS = {
    "dipoles": (_as_class("EnergyDipolesMACE"), ["mace.EnergyDipolesMACE", "dipoles"]),
    "long range": (_as_class("MACELES"), ["mace.MACELES", "long-range"]),
    "polar": (_as_class("PolarMACE"), ["mace.PolarMACE", "charges"]),
    "charge and spin": (_with_charges, ["joint_embedding", "total_charge, total_spin"]),
    "attention": (_with_attention, ["interactions.1", "AttResidual"]),
    "another cutoff": (lambda model: model.r_max.fill_(4), ["cutoff_fn", "4.5", "has 4"]),
    "a kink": (_with_a_kink, ["interactions.0.conv_tp_weights", "must be smooth", "relu"]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_it_cannot_express_is_refused_by_name(edit):
    model, (change, fragments) = stock("MPA-0"), EDITS[edit]
    change(model)
    with raises(ValueError, "freeze", *fragments):
        keyreduce.freeze(model)


def test_a_committee_and_other_units_are_refused():
    with default_type(torch.float64):
        committee = Mace().calculator([stock("MPA-0"), stock("MPA-0")])
        converting = Mace().calculator(stock("MPA-0"), energy_units_to_eV=0.043)
    with raises(ValueError, "freeze", "exactly one", "with 2"):
        keyreduce.freeze(committee)
    with raises(ValueError, "freeze", "energy_units_to_eV"):
        keyreduce.freeze(converting)
