"""`freeze` on the real SevenNet and NequIP. The reference is always the stock model in float64."""

import functools
import json

import keyreduce
import numpy as np
import pytest
import torch
from support.assertions import raises
from support.frozen import (
    STRUCTURES,
    TOLERANCES,
    assert_within_contract,
    compute,
    crystal,
    dimer,
)
from support.processes import run_python
from support.stock_models import NAMES, NequIP, SevenNet, results_of, stock

HEADS = {"7net-mf-0": "R2SCAN", "omni": "omat24"}
QUICK = "7net-0", "everything", "l4", "omni"
MODELS = [
    *QUICK,
    *("7net-0_22May2024", "7net-l3i5", "7net-mf-0", "older"),
    *("l3-parity", "l4-parity", "linear-radial", "S", "M", "L", "XL"),
]
# With 400 neighbours per atom, rounding alone moves the float32 stress of deep models. That of the
# stock SevenNet-0 is 2e-4 of itself off, and that of the stock preset L 1e-4.
DEEP = "7net-0", "7net-0_22May2024", "7net-l3i5", "7net-mf-0", "L", "XL"


def each_of(*names):
    marked = [pytest.param(one, marks=[] if one in QUICK else pytest.mark.slow) for one in names]
    return pytest.mark.parametrize("name", marked)


@functools.cache
def frozen(name, dtype):
    return keyreduce.freeze(stock(name), NAMES, dtype, HEADS.get(name))


@each_of(*MODELS)
def test_it_gives_the_results_of_the_stock_model(name):
    model = stock(name)
    for structure, make in STRUCTURES.items():
        atoms = make()
        expected = results_of(model, atoms, HEADS.get(name))
        for dtype in TOLERANCES:
            print(structure, dtype)
            result = compute(frozen(name, dtype), atoms)
            if (structure, dtype) == ("one atom in 1.1 A", "float32") and name in DEEP:
                np.testing.assert_allclose(result.stress[:3], expected["stress"][:3], rtol=1e-3)
            else:
                assert_within_contract(result, expected, dtype)


@each_of("7net-0", "everything", "7net-0_22May2024", "7net-l3i5")
def test_a_dimer_from_almost_no_distance_to_beyond_the_cutoff(name):
    model, cutoff = stock(name), frozen(name, "float32").cutoff
    near_the_cutoffs = np.add.outer([3.5, cutoff], [-1e-2, -1e-7, 1e-7]).ravel()
    for distance in 0.05, 0.2, 0.45, 0.6, 1.1, 2.4, *near_the_cutoffs:
        expected = results_of(model, dimer(distance))
        for dtype in TOLERANCES:
            print(distance, dtype)
            assert_within_contract(compute(frozen(name, dtype), dimer(distance)), expected, dtype)


def test_energies_and_virials_per_atom_are_those_of_sevennet():
    atoms = STRUCTURES["liquid"]()
    result, expected = (
        compute(frozen("7net-0", "float64"), atoms),
        results_of(stock("7net-0"), atoms),
    )
    np.testing.assert_allclose(result.energies, expected["energies"], rtol=0, atol=1e-6)
    ours = result.virials[:, [0, 1, 2, 0, 1, 2], [0, 1, 2, 1, 2, 0]]
    np.testing.assert_allclose(ours, expected["virials"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
@each_of("l4", "l3-parity")
def test_the_other_instruction_sets(name, isa, tmp_path):
    if isa == "avx2" and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("this processor has no AVX2")
    atoms = crystal()
    expected = results_of(stock(name), atoms)
    given = [one.tolist() for one in (atoms.numbers, atoms.positions, atoms.cell.array)]
    for dtype in TOLERANCES:
        frozen(name, dtype).save(tmp_path / dtype)
        source = f"""
            from keyreduce_runtime import Potential
            print(Potential.load({str(tmp_path / dtype)!r}).compute(*{given}, True).forces.tolist())
        """
        forces = np.array(json.loads(run_python(source, KEYREDUCE_CPU_ISA=isa)))
        result = compute(frozen(name, dtype), atoms)._replace(forces=forces)
        assert_within_contract(result, expected, dtype)


@pytest.mark.slow
def test_the_energy_drifts_no_more_than_the_stock_models():
    from ase import units
    from ase.md.verlet import VelocityVerlet

    def drift(calculator):
        atoms = STRUCTURES["molecule"]()
        atoms.calc, energies = calculator, []
        dynamics = VelocityVerlet(atoms, 0.5 * units.fs)
        dynamics.attach(lambda: energies.append(atoms.get_total_energy()))
        dynamics.run(2000)
        return abs(np.mean(energies[-500:]) - np.mean(energies[:500])), np.std(energies)

    ours = drift(frozen("7net-0", "float32").calculator())
    theirs = drift(SevenNet().calculator(stock("7net-0", "float32")))
    print(ours, theirs)
    # SevenNet's own energy is a float32 of about 50 eV, whose last bit is 4e-6 eV.
    assert ours[0] <= 1.05 * theirs[0] + 4e-6
    assert ours[1] <= 1.05 * theirs[1]


def test_a_model_with_two_heads_needs_one():
    with raises(ValueError, "freeze", "head", "'mpa', 'omat24'", "None"):
        keyreduce.freeze(stock("omni"))
    with raises(ValueError, "freeze", "head", "'mpa', 'omat24'", "'pbe'"):
        keyreduce.freeze(stock("omni"), head="pbe")
    with raises(ValueError, "freeze", "head must be None"):
        keyreduce.freeze(stock("small"), head="mpa")
    calculator = SevenNet().calculator(stock("omni", "float32"), modal="mpa")
    first, expected = keyreduce.freeze(calculator), results_of(stock("omni"), crystal(), "mpa")
    assert "'mpa'" in repr(first)
    assert_within_contract(compute(first, crystal()), expected, "float32")
    assert abs(expected["energy"] - compute(frozen("omni", "float32"), crystal()).energy) > 1


@pytest.mark.parametrize("name", ["small", pytest.param("older", marks=pytest.mark.slow)])
def test_an_accelerated_model_in_a_module_is_frozen_and_left_unchanged(name):
    model = keyreduce.accelerate(stock(name, "float32"), tabulate=True).train()
    classes = [type(layer) for layer in model.modules()]
    before = {key: one.clone() for key, one in model.state_dict().items()}
    state = torch.get_rng_state()
    with torch.inference_mode():
        potential = keyreduce.freeze(torch.nn.ModuleDict({"sole_model": model}), ["o", 6, "Si"])
    assert torch.get_rng_state().equal(state)
    assert (potential.elements, potential.dtype) == ((6, 8, 14), "float32")
    assert model.training
    assert classes == [type(layer) for layer in model.modules()]
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    atoms = crystal()
    atoms.calc = (NequIP() if name == "small" else SevenNet()).calculator(stock(name, "float32"))
    expected = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
    assert_within_contract(compute(potential, crystal()), expected, "float32")


def test_a_calculator_says_which_atom_type_an_element_has():
    from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper

    calculator = NequIP().calculator(stock("small"))
    calculator.transforms[0] = ChemicalSpeciesToAtomTypeMapper(NAMES, {"Ge": "Si", "N": "C"})
    potential, atoms = keyreduce.freeze(calculator), crystal()
    assert potential.elements == (7, 32)
    expected = results_of(stock("small"), atoms)
    atoms.numbers = np.where(atoms.numbers == 14, 32, 7)
    assert_within_contract(compute(potential, atoms), expected, "float64")


def test_a_packaged_nequip(tmp_path):
    from torch.package import PackageExporter, PackageImporter

    with PackageExporter(tmp_path / "model.nequip.zip") as exporter:
        exporter.intern(["nequip.**"], exclude=["nequip.data.**"])
        exporter.extern("**")
        exporter.save_pickle("model", "eager_model.pkl", stock("everything"))
    model = PackageImporter(tmp_path / "model.nequip.zip").load_pickle("model", "eager_model.pkl")
    assert type(model).__module__.startswith("<torch_package")
    expected = results_of(stock("everything"), crystal())
    assert_within_contract(compute(keyreduce.freeze(model), crystal()), expected, "float64")


class _Wrapped(torch.nn.Module):
    def __init__(self, inner, after):
        super().__init__()
        self.inner, self.after = inner, after

    def forward(self, rows):
        return self.after(self.inner(rows))


def _wrap(model, name, after):
    model.set_submodule(name, _Wrapped(model.get_submodule(name), after))


BLOCK = "model.func.layer1_convnet"
EDITS = {
    "hook": (
        lambda model: model.get_submodule(BLOCK).register_forward_hook(lambda *_: None),
        [BLOCK, "hook"],
    ),
    "not linear": (
        lambda model: _wrap(model, f"{BLOCK}.conv.linear_2", torch.tanh),
        [f"{BLOCK}.conv.linear_2", "linear map"],
    ),
    "another gate": (
        lambda model: _wrap(model, f"{BLOCK}.equivariant_nonlin", torch.sin),
        [f"{BLOCK}.equivariant_nonlin", "_Wrapped"],
    ),
    "another activation": (
        lambda model: _wrap(model, f"{BLOCK}.equivariant_nonlin.act_gates", torch.sin),
        [f"{BLOCK}.equivariant_nonlin"],
    ),
    "radial network": (
        lambda model: _wrap(model, f"{BLOCK}.conv.edge_mlp", torch.tanh),
        [f"{BLOCK}.conv.edge_mlp", "perceptron"],
    ),
    "one more layer": (
        lambda model: model.model.func.add_module("extra", torch.nn.Identity()),
        ["model.func.extra", "Identity"],
    ),
    "not finite": (
        lambda model: model.get_submodule(f"{BLOCK}.conv.linear_1").weight.data.fill_(torch.nan),
        [f"{BLOCK}.conv.linear_1", "not finite"],
    ),
    "found only by the last check": (
        lambda model: _wrap(
            model,
            f"{BLOCK}.conv.avg_num_neighbors_norm",
            lambda data: data | {"node_features": data["node_features"] ** 2},
        ),
        ["differ from it", "times the tolerance"],
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_it_cannot_express_is_refused(edit):
    model, (change, fragments) = stock("small"), EDITS[edit]
    change(model)
    with raises(ValueError, "freeze", *fragments):
        keyreduce.freeze(model, dtype="float32")


def _with_hook(holder):
    holder.register_forward_hook(lambda *_: None)
    return holder


HOLDERS = {
    "scaled": lambda model: _Wrapped(model, lambda out: {key: 2 * out[key] for key in out}),
    "only the energy": lambda model: _Wrapped(model, lambda out: out["total_energy"]),
    "hook": lambda model: _with_hook(torch.nn.ModuleDict({"inner": model})),
    "within torch's own": lambda model: torch.nn.ModuleList([_Wrapped(model, torch.tanh)]),
    "sequence": lambda model: torch.nn.Sequential(model, torch.nn.Tanh()),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_module_that_changes_its_models_results_is_refused(holder):
    with raises(ValueError, "freeze", "around the model", "freeze its part '"):
        keyreduce.freeze(HOLDERS[holder](stock("small")))


def test_a_module_that_passes_its_models_results_on_is_frozen():
    model = stock("small")
    holder = _Wrapped(torch.nn.Sequential(model), lambda out: out)
    result = compute(keyreduce.freeze(holder), crystal())
    assert_within_contract(result, results_of(model, crystal()), "float64")
    assert holder.inner[0] is model


def test_a_calculator_that_differs_from_its_model_is_refused():
    from nequip.data.transforms import NeighborListTransform

    class Shifted(type(NequIP().calculator(stock("small")))):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results["energy"] += 0.1

    shifted, pruned = (NequIP().calculator(stock("small")) for _ in range(2))
    shifted.__class__ = Shifted
    pruned.transforms[1] = NeighborListTransform(2.5)
    for calculator in shifted, pruned:
        with raises(ValueError, "freeze", "the calculator differs from its model"):
            keyreduce.freeze(calculator)
        assert (calculator.atoms, calculator.results) == (None, {})


def test_a_sevennet_takes_an_elements_type_from_its_lookup_table():
    model, atoms = stock("older", "float32"), crystal()
    model.z_to_onehot_tensor[14] = model.type_map[8]
    result = compute(keyreduce.freeze(model), atoms)
    atoms.calc = SevenNet().calculator(model)
    expected = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
    assert_within_contract(result, expected, "float32")


def test_a_patched_class_is_refused(monkeypatch):
    model = stock("small")
    kind = type(model.get_submodule(BLOCK))
    forward = kind.forward
    patched = functools.wraps(forward)(lambda layer, data: forward(layer, dict(data)))
    monkeypatch.setattr(kind, "forward", patched)
    with raises(ValueError, "freeze", "layer0_convnet", "a forward of its own"):
        keyreduce.freeze(model)


def test_a_wrapper_that_stays_linear_is_frozen():
    model = stock("small")
    _wrap(model, f"{BLOCK}.conv.linear_2", lambda rows: 3 * rows)
    result = compute(keyreduce.freeze(model), crystal())
    assert_within_contract(result, results_of(model, crystal()), "float64")
    assert np.abs(result.forces - results_of(stock("small"), crystal())["forces"]).max() > 1e-3


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ({"elements": ["H", "Fe"]}, ["'Fe'", "H C O Si"]),
        ({"elements": ["Xx"]}, ["'Xx'"]),
        ({"elements": "CO"}, ["ambiguous", "'Co'", "'C O'"]),
        ({"elements": []}, ["at least one"]),
        ({"dtype": torch.float16}, ["dtype", "float16"]),
    ],
)
def test_bad_arguments(arguments, fragments):
    with raises(ValueError, "freeze", *fragments):
        keyreduce.freeze(stock("small"), **arguments)


def test_it_takes_exactly_one_model():
    from ase.calculators.emt import EMT
    from ase.calculators.mixing import SumCalculator

    with raises(ValueError, "freeze", "exactly one", "with 2"):
        keyreduce.freeze(torch.nn.ModuleList([stock("small"), stock("small")]))
    with raises(ValueError, "freeze", "exactly one", "with 0"):
        keyreduce.freeze(torch.nn.Linear(1, 1))
    # The other term of a sum, such as a dispersion correction, would be lost.
    with raises(TypeError, "freeze", "SumCalculator"):
        keyreduce.freeze(SumCalculator([NequIP().calculator(stock("small")), EMT()]))
