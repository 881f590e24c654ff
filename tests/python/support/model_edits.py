"""Things that users do to a model, for comparing a stock model with an accelerated one.

A case takes a `Trial`, and returns tensors that must be the same for both.
"""

import copy
import io
import threading
from typing import NamedTuple
from unittest import mock

import keyreduce
import torch
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from support.models import (
    RANDOM_TABLE_TOLERANCE,
    Atoms,
    bulk,
    default_type,
    one_hot_in_float64,
    path_of,
    small_water,
)
from support.tracing import saved_and_loaded

EACH_FAMILY = "SevenNet", "NequIP", "MACE"


class Case(NamedTuple):
    run: object
    models: tuple
    tolerance: float


CASES = {}


def case(*models, tolerance=RANDOM_TABLE_TOLERANCE):
    def enter(function):
        CASES[function.__name__] = Case(function, models or EACH_FAMILY, tolerance)
        return function

    return enter


@case()
def the_gradient_by_edge_vectors(trial):
    trial.start()
    harmonics = next(m for m in trial.model.modules() if type(m).__name__ == "SphericalHarmonics")
    seen = []
    harmonics.register_forward_pre_hook(lambda _, args: args[0].register_hook(seen.append) and None)
    trial.predict()
    return seen


def halved_from_atom_0(embedding, index):
    return embedding / (1 + (index[:1].T == 0))


@case()
def a_hook_that_halves_the_embedding_of_some_edges(trial):
    def hook(_, args, out):
        if trial.family == "mace":
            return halved_from_atom_0(out[0], args[2]), out[1]
        out["edge_embedding"] = halved_from_atom_0(out["edge_embedding"], out["edge_index"])
        return out

    trial.start()
    trial.embedding().register_forward_hook(hook)
    return trial.predict()


@case()
def a_patch_on_the_class_of_a_layer_that_is_skipped(trial):
    trial.start()
    kind = type(trial.networks()[0])
    forward = kind.forward
    with mock.patch.object(kind, "forward", lambda network, rows: forward(network, rows) / 2):
        return trial.predict()


class Halve(torch.nn.Module):
    """It edits the values in a way that neither autograd nor the tensor's version notices."""

    def forward(self, data):
        embedding = data["edge_embedding"]
        embedding.data.copy_(halved_from_atom_0(embedding.data, data["edge_index"]))
        return data


@case("SevenNet", "NequIP")
def an_inserted_module_that_does_so_in_place(trial):
    model = trial.start()
    insert(model if trial.family == "sevenn" else model.model.func, Halve(), "0_", "layer0")
    return trial.predict()


def insert(sequence, module, *before):
    items = list(sequence._modules.items())
    at = next(at for at, (name, _) in enumerate(items) if name.startswith(before))
    sequence._modules.clear()
    sequence._modules.update([*items[:at], (f"inserted_{len(items)}", module), *items[at:]])


@case("SevenNet")
def sevennets_own_linear_layers_on_other_entries(trial):
    from sevenn.nn.linear import IrrepsLinear

    model = trial.start()
    torch.manual_seed(0)
    for key, irreps, before in (
        ("edge_attr", model.edge_embedding.spherical.irreps_out, "1_convolution"),
        ("node_attr", model.get_submodule("2_self_connection_intro").irreps_in2, "2_"),
    ):
        insert(model, IrrepsLinear(irreps, irreps, key, lazy_layer_instantiate=False), before)
    return trial.predict()


@case(*EACH_FAMILY, "MACE-density")
def a_pre_hook_that_sorts_the_edges_of_one_layer(trial):
    def sort(_, args, kwargs):
        data = kwargs or args[0]
        order = data["edge_index"].sum(0).argsort(stable=True)
        for key in "edge_attr", "edge_attrs", "edge_embedding", "edge_feats":
            if key in data:
                data[key] = data[key][order]
        data["edge_index"] = data["edge_index"][:, order]
        return args, kwargs

    trial.start()
    trial.layers()[1].register_forward_pre_hook(sort, with_kwargs=True)
    return trial.predict()


@case(*EACH_FAMILY, "MACE-nonlinear")
def hooks_on_the_tensor_products_from_before_accelerate(trial):
    calls = []
    for module in trial.named("conv_tp", "tp_scatter", ".convolution"):
        module.register_forward_hook(lambda _, __, out: calls.append(1) or (out / 2).tanh())
    trial.speed_up(trial.model)
    return [*trial.predict(), torch.tensor(float(len(calls)))]


@case()
def a_hook_on_every_module_of_the_process(trial):
    def hook(module, _, out):
        return out / 2 if type(module).__name__ == "TensorProduct" else None

    trial.start()
    with torch.nn.modules.module.register_module_forward_hook(hook):
        return trial.predict()


@case("MACE-nonlinear", "MACE-attention")
def a_mace_that_is_rebuilt_from_its_class_names(trial):
    from mace.tools.scripts_utils import extract_model, remove_pt_head

    options = trial.options | {"first": trial.options["later"], "heads": ["pt_head", "own"]}
    options |= {"atomic_inter_scale": [0.8, 0.9], "atomic_inter_shift": [0.1, 0.2]}
    stock = trial.package.model(**options)
    stock.atomic_energies_fn.atomic_energies = torch.zeros(2, len(stock.atomic_numbers))
    names = [str(type(one)) for one in stock.modules()]
    trial.model = trial.speed_up(stock)
    rebuilt = extract_model(trial.model), remove_pt_head(trial.model, "own")
    assert [str(type(one)) for one in rebuilt[0].modules()] == names
    return [trial.predict(model=model)[1] for model in rebuilt]


def with_other_signs(module):
    """Return some of a module's coefficients with the other sign."""
    parts = "U_matrix_1", "_w3j_1_1_2", "_w3j_1_2_1"
    buffers = {key: -one for key, one in module.named_buffers() if key.endswith(parts)}
    assert buffers
    return buffers


@case("SevenNet", "NequIP-parity", "MACE")
def coefficients_that_are_copied_in(trial):
    model = trial.start()
    for key, value in with_other_signs(model).items():
        model.get_buffer(key).data.copy_(value)
    return trial.predict()


@case("MACE")
def coefficients_from_load_foundations(trial):
    from mace.tools.finetuning_utils import load_foundations

    other = copy.deepcopy(trial.model)
    other.load_state_dict(other.state_dict() | with_other_signs(other))
    load_foundations(trial.start(), other)
    return trial.predict()


@case("SevenNet", "NequIP-parity", "MACE")
def coefficients_from_functional_call(trial):
    trial.start()
    module, energy = trial.without_forces()
    signs = with_other_signs(module)
    other = energy(lambda *args, **flags: torch.func.functional_call(module, signs, args, flags))
    return [other, energy(module)]


def on_node_attributes(trial, edit):
    """Let `edit` replace the attributes that every layer gets."""

    def hook(_, args, kwargs):
        data = kwargs or args[0]
        key = "node_attr" if trial.family == "sevenn" else "node_attrs"
        data[key] = edit(data[key])
        return args, kwargs

    first = trial.named("0_self_connection_intro", "layer0_convnet", "interactions.1")[0]
    first.register_forward_pre_hook(hook, with_kwargs=True)


@case(*EACH_FAMILY, "MACE-nonlinear", tolerance=2e-4)
def derivatives_by_the_attributes_of_each_atom(trial):
    seen = []
    trial.start().train()
    on_node_attributes(trial, lambda rows: seen.append(rows.clone().requires_grad_()) or seen[-1])
    energy, forces, _ = trial.predict()
    (first,) = torch.autograd.grad(energy.sum(), seen[0], create_graph=True)
    (second,) = torch.autograd.grad(forces.square().sum() + first.square().sum(), seen[0])
    return [first, second]


@case(*EACH_FAMILY, "MACE-nonlinear")
def a_site_that_is_a_mixture(trial):
    trial.start()
    on_node_attributes(trial, lambda x: torch.cat([x[:1], (x[:1] + x[1:2]) / 2, x[2:]]))
    return trial.predict()


@case("MACE")
def node_attributes_that_are_edited_in_place_between_two_calls(trial):
    model, batch = trial.start(), trial.batch()
    model(batch)
    batch["node_attrs"].data[0] = batch["node_attrs"][1]
    return [model(batch)["forces"]]


@case("NequIP", "MACE")
def a_checkpoint_with_a_longer_cutoff(trial):
    longer = trial.package.model(**trial.options | {"r_max": 5.5})
    trial.start().load_state_dict(longer.state_dict())
    batch = trial.package.batch(longer, [small_water()])
    trial.assert_fused(lambda: trial.package.predict(trial.model, batch), trial.tabulate)
    return trial.package.predict(trial.model, batch)[:2]


@case("SevenNet")
def another_cutoff(trial):
    model = trial.start()
    model.cutoff = model.edge_embedding.cutoff_function.r_cut = 5.5
    trial.assert_fused(trial.predict, trial.tabulate)
    return trial.predict()


@case()
def another_radial_network(trial):
    trial.start()
    layer, network = trial.layers()[1], trial.networks()[1]
    other = copy.deepcopy(network)
    for parameter in other.parameters():
        parameter.data *= -1.1
    setattr(layer, next(name for name, one in layer.named_children() if one is network), other)
    trial.assert_fused(trial.predict, trial.tabulate)
    return trial.predict()


@case()
def a_pruned_radial_network(trial):
    trial.start()
    layer = next(one for one in trial.networks()[1].modules() if hasattr(one, "weight"))
    prune.l1_unstructured(layer, "weight", 0.5)
    first = trial.predict()
    layer.weight_orig.data *= 1.1
    return [*first, *trial.predict()]


def energy_by_radial_parameters(trial):
    trial.start()
    module, energy = trial.without_forces()
    parameters = {key: one.detach() for key, one in trial.radial_parameters(module).items()}

    def function(values):
        return energy(
            lambda *args, **flags: torch.func.functional_call(module, values, args, flags)
        )

    return function, parameters


@case("SevenNet", "NequIP")
def radial_gradients_by_torch_func(trial):
    function, parameters = energy_by_radial_parameters(trial)
    return list(torch.func.grad(function)(parameters).values())


@case()
def radial_gradients_by_forward_mode(trial):
    function, parameters = energy_by_radial_parameters(trial)
    with forward_ad.dual_level():
        duals = {key: forward_ad.make_dual(one, one.sin()) for key, one in parameters.items()}
        return [forward_ad.unpack_dual(function(duals)).tangent]


def scripted_mace(trial):
    from e3nn.util import jit

    trial.start()
    return saved_and_loaded(jit.compile(copy.deepcopy(trial.model)))


@case("MACE")
def radial_gradients_of_a_scripted_mace(trial):
    model = scripted_mace(trial)
    energy = model(trial.batch(), compute_force=False)["energy"].sum()
    weights = [one for key, one in model.named_parameters() if "conv_tp_weights" in key]
    return torch.autograd.grad(energy, weights)


@case("MACE", "MACE-density", "MACE-late-cutoff")
def edits_of_a_scripted_mace(trial):
    model = scripted_mace(trial)
    for parameter in model.parameters():
        parameter.requires_grad = False
    trial.assert_fused(lambda: trial.predict(model=model), trial.tabulate)
    results = trial.predict(model=model)
    for parameter in model.parameters():
        parameter.data *= 1.05
    results += trial.predict(model=model)
    state = model.state_dict()
    model.load_state_dict(state | {k: v for k, v in with_other_signs(model).items() if k in state})
    return [*results, *trial.predict(model=model)]


@case("MACE-density")
def two_threads_that_meet_new_elements(trial):
    trial.speed_up(trial.model)
    structures = [bulk("SiC", "zincblende", a=4.4) for _ in range(10)]
    for number, atoms in enumerate(structures, 1):
        atoms.numbers = number, number % 10 + 1
        atoms.rattle(0.1, seed=number)
    batches, results = [trial.batch(atoms) for atoms in structures], {}

    def work(numbers):
        with torch.jit.optimized_execution(False):
            for number in numbers:
                results[number] = trial.package.predict(trial.model, batches[number % 10]).forces

    threads = [threading.Thread(target=work, args=[one]) for one in (range(20), range(39, 19, -1))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [torch.cat([results[number] for number in range(40)])]


@case("SevenNet", "MACE", "MACE-density", tolerance=1e-6)
def a_change_to_float64(trial):
    model = trial.start().double()
    if trial.family == "sevenn":
        model.onehot_idx_to_onehot.register_forward_hook(one_hot_in_float64)
    with default_type(torch.float64):
        trial.assert_fused(trial.predict, trial.tabulate)
        return trial.predict()[:2]


@case()
def two_atoms_at_one_place_or_nowhere(trial):
    trial.start()
    batch = trial.batch(Atoms("OH2", [(0, 0, 0), (1, 0, 0), (0, 1, 0)], cell=[12] * 3))
    key, results = {"sevenn": "edge_vec", "nequip": "pos", "mace": "positions"}[trial.family], []
    for value in 0, torch.nan:
        batch[key] = batch[key].detach().clone()
        batch[key][1] = value
        results.append(trial.package.predict(trial.model, batch).energy)
    return results


@case()
def calculators_their_sums_and_committees(trial):
    from ase.calculators.lj import LennardJones
    from ase.calculators.mixing import SumCalculator

    models = [trial.model, copy.deepcopy(trial.model)]
    holders = [models] if trial.family == "mace" else models
    calculator = SumCalculator(
        [LennardJones(epsilon=1e-4), *map(trial.package.calculator, holders)]
    )
    assert trial.speed_up(calculator) is calculator
    forces = torch.tensor(calculator.get_forces(small_water()))
    if trial.family == "sevenn":
        for model in models:
            model.set_is_batch_data(True)
    for model in models:
        trial.assert_fused(lambda model=model: trial.predict(model=model), trial.tabulate)
    keyreduce.restore(calculator)
    assert path_of(lambda: [trial.predict(model=model) for model in models]) == "stock"
    return [forces]


def with_lora(trial, is_first):
    from mace.modules.lora import inject_lora

    if not is_first:
        trial.start()
    torch.manual_seed(0)
    inject_lora(trial.model)
    if is_first:
        trial.speed_up(trial.model)
    moved = {key: one + 0.1 for key, one in trial.model.named_parameters() if "lora" in key}
    trial.model.load_state_dict(trial.model.state_dict() | moved)
    trial.assert_fused(trial.predict)
    with torch.no_grad():
        energy = trial.model(trial.batch(), compute_force=False)["energy"]
    forces = trial.predict(model=trial.model.train())[1]
    trained = [one for one in trial.model.parameters() if one.requires_grad]
    gradients = torch.autograd.grad(forces.square().sum(), trained, allow_unused=True)
    return [energy, forces, torch.cat([one.flatten() for one in gradients if one is not None])]


@case("MACE", "MACE-nonlinear")
def lora_before_accelerate(trial):
    return with_lora(trial, is_first=True)


@case("MACE", "MACE-nonlinear")
def lora_after_accelerate(trial):
    return with_lora(trial, is_first=False)


@case("MACE")
def fine_tuning_on_fewer_elements(trial):
    from mace.tools import AtomicNumberTable
    from mace.tools.finetuning_utils import load_foundations_elements

    foundation = trial.package.model(**trial.options | {"elements": [1, 6, 8]})
    trial.model = trial.speed_up(trial.package.model(**trial.options | {"elements": [1, 8]}))
    trial.predict(small_water())
    load_foundations_elements(trial.model, foundation, AtomicNumberTable([1, 8]), True, max_L=1)
    return trial.predict(small_water())


@case("NequIP")
def a_nequip_that_is_packaged_and_accelerated_again(trial):
    from nequip.scripts import _package_utils as modules

    file = io.BytesIO()
    with torch.package.PackageExporter(file) as exporter:
        exporter.mock([f"{name}.**" for name in modules._MOCK_MODULES])
        exporter.extern([f"{name}.**" for name in modules._EXTERNAL_MODULES])
        exporter.intern([f"{name}.**" for name in modules._INTERNAL_MODULES])
        exporter.save_pickle("model", "model.pkl", trial.start())
    assert b"keyreduce" not in file.getvalue()
    file.seek(0)
    trial.model = torch.package.PackageImporter(file).load_pickle("model", "model.pkl")
    assert type(trial.model).__module__.startswith("<torch_package")
    trial.start()
    return trial.predict()


@case()
def torch_compile(trial):
    if trial.family == "mace":
        from mace.tools import compile, scripts_utils

        # MACE compiles only after it has been built again without TorchScript.
        trial.model = compile.prepare(scripts_utils.extract_model)(trial.model).eval()
    trial.start()
    module, energy = trial.without_forces()
    torch.compiler.reset()
    compiled = torch.compile(module, backend="aot_eager", fullgraph=trial.family != "sevenn")
    trial.assert_fused(lambda: energy(compiled))
    return [energy(compiled)]


@case("MACE")
def checkpointing_around_the_blocks(trial):
    for block in trial.start().interactions:
        block.forward = lambda block=block, **inputs: checkpoint(
            type(block).forward, block, use_reentrant=False, **inputs
        )
    energy = trial.model.train()(trial.batch(), compute_force=False)["energy"]
    return torch.autograd.grad(energy.sum(), list(trial.radial_parameters(trial.model).values()))


@case("MACE")
def maces_simplify(trial):
    from mace.tools.compile import simplify

    simplify(trial.start())
    return trial.predict()


@case("MACE")
def shifts_in_column_major_order(trial):
    trial.start().double()
    with default_type(torch.float64):
        batch = trial.batch()
        batch["shifts"] = batch["shifts"].T.contiguous().T
        return [trial.model(batch)["forces"]]


class RoundedProducts(torch.utils._python_dispatch.TorchDispatchMode):
    """Rounds the operands of matrix products to the 10 bits that TF32 keeps."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.__name__.split(".")[0] in ("mm", "bmm") and args[0].dtype == torch.float32:
            args = [
                (one.contiguous().view(torch.int32) & -8192).view(torch.float32) for one in args
            ]
        return function(*args, **kwargs or {})


@case()
def accelerate_under_tf32(trial):
    with RoundedProducts():
        trial.speed_up(trial.model)
    trial.assert_fused(trial.predict, trial.tabulate)
    return trial.predict()


@case("MACE-density")
def a_jit_trace_that_meets_other_elements_and_a_mixture(trial):
    model = trial.start().requires_grad_(False)
    batch = trial.batch(small_water())

    class Energy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, attributes, positions):
            inputs = batch | {"node_attrs": attributes, "positions": positions}
            return self.model(inputs, compute_force=False)["energy"]

    own, positions = batch["node_attrs"], batch["positions"]
    traced = torch.jit.trace(Energy(), (own, positions), check_trace=False)
    return [traced(rows, positions) for rows in (own.roll(2, 1), (own + own.roll(2, 1)) / 2)]


@case()
def an_average_that_includes_the_buffers(trial):
    from torch.optim import swa_utils

    rule = swa_utils.get_ema_multi_avg_fn(0.9)
    average = swa_utils.AveragedModel(trial.start(), multi_avg_fn=rule, use_buffers=True)
    for _ in range(3):
        average.update_parameters(trial.model)
    trial.assert_fused(lambda: trial.predict(model=average.module))
    return trial.predict(model=average.module)


@case()
def pickles_in_the_old_format_and_under_inference_mode(trial):
    torch.save(trial.start(), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    trial.assert_fused(lambda: trial.predict(model=model), trial.tabulate)
    results = trial.predict(model=model)
    with torch.inference_mode():
        trial.model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        module, energy = trial.without_forces()
        trial.assert_fused(lambda: energy(module), trial.tabulate)
        return [*results, energy(module)]
