"""Accelerated models go through their packages' own deployment commands, and through ours."""

import sys
import zipfile
from functools import partial

import keyreduce
import pytest
import torch
from support.cmake_projects import build
from support.processes import run, run_python
from support.tracing import load_scripted

pytestmark = pytest.mark.no_kernels
ase = pytest.importorskip("ase")
potentials = pytest.importorskip("potentials")
each_path = pytest.mark.parametrize("flags", [[], ["--tabulate"]], ids=["exact", "tables"])


def keyreduce_run(*command, **options):
    printed = run(sys.executable, "-m", "keyreduce", "run", *command, **options)
    assert "keyreduce run: accelerated a" in printed


def structures():
    """Return structures of several sizes. The last three have one edge per atom, or none."""
    from water import water

    molecule = ase.Atoms("OH", [[0, 0, 0], [1, 0.2, 0]], cell=[20] * 3, pbc=True)
    apart = ase.Atoms("OH", [[0, 0, 0], [9, 0, 0]], cell=[20] * 3, pbc=True)
    return [water(3), water(5, seed=1), molecule, apart, apart[:1]]


def assert_agree(actual, expected):
    """Compare within the tolerance of float32 and of a radial table."""
    actual, expected = (torch.as_tensor(one).detach().double() for one in (actual, expected))
    scale = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=3e-4 * scale + 1e-7)


def operators_run_by(function):
    with torch.profiler.profile() as profile:
        function()
    return {event.key for event in profile.key_averages()}


def assert_runs_our_kernels(function, has_tables):
    operators = operators_run_by(function)
    assert "reduce::_convolve" in operators
    assert ("reduce::_spline_basis" in operators) == bool(has_tables)


@pytest.fixture(scope="module")
def sevennet_cases():
    """For each structure: species, pairs and vectors, then stock energies and their gradient."""
    pytest.importorskip("sevenn")
    package = potentials.SevenNet()
    model, cases = package.model(), []
    batches = [package.batch(model, [atoms]) for atoms in structures()]
    model.delete_module_by_key("force_output")
    for batch in batches:
        species = torch.tensor([model.type_map[z] for z in batch["atomic_numbers"].tolist()])
        energies = model(batch)["atomic_energy"].squeeze(1)
        (gradient,) = torch.autograd.grad(energies.sum(), batch["edge_vec"])
        inputs = species, batch["edge_index"].T.contiguous(), batch["edge_vec"].detach().double()
        cases.append((inputs, (energies, gradient)))
    assert [len(inputs[1]) for inputs, _ in cases[-3:]] == [2, 0, 0]
    return cases


@pytest.mark.slow
@each_path
def test_sevennet_through_its_torchscript_command(flags, sevennet_cases, tmp_path):
    keyreduce_run(*flags, "sevenn_get_model", "7net-0", "-o", tmp_path / "serial.pt")
    model = load_scripted(tmp_path / "serial.pt")

    def as_its_pair_style_calls_it(species, pairs, vectors):
        vectors, count = vectors.float().requires_grad_(), torch.tensor([len(species)])
        data = {"x": species, "edge_index": pairs.T, "edge_vec": vectors}
        out = model(data | {"num_atoms": count, "nlocal": count})
        (gradient,) = torch.autograd.grad(out["inferred_total_energy"], vectors)
        return out["atomic_energy"].squeeze(1), gradient

    for inputs, expected in sevennet_cases:
        for actual, wanted in zip(as_its_pair_style_calls_it(*inputs), expected, strict=True):
            assert_agree(actual, wanted)
    assert_runs_our_kernels(lambda: as_its_pair_style_calls_it(*sevennet_cases[0][0]), flags)


@pytest.mark.slow
def test_sevennets_parallel_format_gets_our_kernels(tmp_path):
    pytest.importorskip("sevenn")
    keyreduce_run("sevenn", "get_model", "7net-0", "--get_parallel", "-o", "parts", cwd=tmp_path)
    parts = [load_scripted(path) for path in (tmp_path / "parts").iterdir()]
    assert len(parts) == 5
    assert all("reduce::convolve" in str(part.graph) for part in parts)


@pytest.fixture(scope="module")
def run_package(tmp_path_factory):
    return build("package", tmp_path_factory.mktemp("runner")) / "run_package"


@pytest.mark.slow
@each_path
def test_sevennet_as_a_package_of_ours(flags, sevennet_cases, run_package, tmp_path):
    path = tmp_path / "sevennet.pt2"
    model = keyreduce.accelerate(potentials.SevenNet.model(), tabulate=bool(flags))
    model.delete_module_by_key("force_output")
    model.key_grad, model.eval_type_map = None, False
    model.set_is_batch_data(False)

    class AtomicEnergies(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, species, pairs, vectors):
            data = {"x": species, "edge_index": pairs.t(), "edge_vec": vectors.float()}
            return self.model(data)["atomic_energy"].squeeze(1).double()

    rows = [{0: torch.export.Dim.DYNAMIC}] * 3
    program = keyreduce.export_with_gradients(AtomicEnergies(), sevennet_cases[0][0], [2], rows)
    torch._inductor.aoti_compile_and_package(program, package_path=str(path))
    package = torch._inductor.aoti_load_package(str(path))
    for inputs, expected in sevennet_cases:
        torch.save(list(inputs), tmp_path / "in.pt")
        run(run_package, path, tmp_path / "in.pt", tmp_path / "out.pt")
        for outputs in package(*inputs), torch.load(tmp_path / "out.pt"):
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_agree(actual, wanted)
    assert_runs_our_kernels(lambda: package(*sevennet_cases[0][0]), flags)


@pytest.mark.parametrize(
    ("flags", "options", "has_tables"),
    [
        pytest.param([], {}, False, marks=pytest.mark.slow),
        (["--tabulate"], {"first": "RealAgnosticDensityInteractionBlock"}, True),
        # These tables depend on the elements, and the command shows the model no structure.
        pytest.param(
            ["--tabulate"], {"distance_transform": "Agnesi"}, False, marks=pytest.mark.slow
        ),
    ],
    ids=["exact", "tables", "tables-by-element"],
)
def test_mace_through_its_torchscript_command(flags, options, has_tables, tmp_path):
    pytest.importorskip("mace")
    package = potentials.Mace()
    small = {"hidden": "8x0e + 8x1o", "elements": [1, 8], "max_ell": 2, "correlation": 2}
    stock = package.model(r_max=4.0, avg_num_neighbors=5.0, **small, **options)
    torch.save(stock, tmp_path / "mace.model")
    keyreduce_run(*flags, "mace_create_lammps_model", tmp_path / "mace.model")
    model, stock = load_scripted(tmp_path / "mace.model-lammps.pt"), stock.double()

    def as_its_pair_style_calls_it(atoms):
        return model(package.batch(stock, [atoms]), torch.ones(len(atoms)).double(), True)

    # The stock model cannot run without edges.
    for atoms in structures()[:3]:
        out = as_its_pair_style_calls_it(atoms)
        expected = package.predict(stock, package.batch(stock, [atoms]))
        assert_agree(out["total_energy_local"], expected.energy)
        assert_agree(out["forces"], expected.forces)
        assert_agree(-out["virials"] / atoms.get_volume(), expected.stress)
    assert_runs_our_kernels(lambda: as_its_pair_style_calls_it(structures()[0]), has_tables)


NEQUIP_TRAINING = """
run: [train]
loader: {_target_: torch.utils.data.DataLoader, batch_size: 2}
data:
  _target_: nequip.data.datamodule.NequIPDataModule
  seed: 0
  split_dataset:
    train: 2
    val: 2
    dataset:
      _target_: nequip.data.dataset.EMTTestDataset
      supercell: [2, 2, 2]
      num_frames: 4
      transforms:
        - _target_: nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper
          model_type_names: [Cu]
          chemical_species_to_atom_type_map: {Cu: Cu}
        - {_target_: nequip.data.transforms.NeighborListTransform, r_max: 4.0}
  train_dataloader: ${loader}
  val_dataloader: ${loader}
trainer:
  _target_: lightning.Trainer
  max_epochs: 1
  logger: false
  callbacks: [{_target_: lightning.pytorch.callbacks.ModelCheckpoint, dirpath: ., filename: best}]
training_module:
  _target_: nequip.train.NequIPLightningModule
  loss: {_target_: nequip.train.EnergyForceLoss}
  val_metrics: {_target_: nequip.train.EnergyForceMetrics}
  optimizer: {_target_: torch.optim.Adam}
  model:
    _target_: nequip.model.NequIPGNNModel
    seed: 0
    model_dtype: float32
    type_names: [Cu]
    r_max: 4.0
    num_layers: 2
    num_features: 8
    radial_mlp_width: 8
    avg_num_neighbors: 12.0
    per_type_energy_shifts: 0.0
    per_type_energy_scales: 1.0
"""


@pytest.fixture(scope="module")
def nequip_checkpoint(tmp_path_factory):
    pytest.importorskip("nequip")
    folder = tmp_path_factory.mktemp("nequip")
    (folder / "small.yaml").write_text(NEQUIP_TRAINING)
    train = f"""
        import keyreduce, os, runpy, sys
        keyreduce.enable_torchscript()
        os.chdir({str(folder)!r})
        sys.argv[1:] = "-cp", os.getcwd(), "-cn", "small.yaml"
        runpy.run_module("nequip.scripts.train", run_name="__main__", alter_sys=True)
    """
    run_python(train)
    return folder / "best.ckpt"


@pytest.mark.slow
@each_path
def test_nequip_through_its_compile_command(flags, nequip_checkpoint, tmp_path, request):
    import e3nn
    from ase.build import bulk
    from nequip.integrations.ase import NequIPCalculator
    from nequip.model import ModelFromCheckpoint

    path = tmp_path / "model.nequip.pt2"
    target = "--mode", "aotinductor", "--device", "cpu", "--target", "ase"
    keyreduce_run(*flags, "nequip-compile", nequip_checkpoint, path, *target, cwd=tmp_path)

    # NequIP needs float64 as the default type, but sets it only for the first model of a process.
    # A package does not check the types of its inputs.
    request.addfinalizer(partial(torch.set_default_dtype, torch.get_default_dtype()))
    torch.set_default_dtype(torch.float64)
    # NequIP also stops e3nn from scripting its modules, and SevenNet cannot be copied after that.
    mode = e3nn.get_optimization_defaults()["jit_mode"]
    request.addfinalizer(partial(e3nn.set_optimization_defaults, jit_mode=mode))
    calculator = NequIPCalculator.from_compiled_model(
        str(path), chemical_species_to_atom_type_map=True
    )
    stock = ModelFromCheckpoint(str(nequip_checkpoint))["sole_model"].eval()
    package = potentials.NequIP()
    for repeat in (1, 1, 3), (3, 2, 2):
        atoms = bulk("Cu").repeat(repeat)
        atoms.rattle(0.2)
        expected = package.predict(stock, package.batch(stock, [atoms]))
        atoms.calc = calculator
        assert_agree(atoms.get_potential_energy(), expected.energy.squeeze())
        assert_agree(atoms.get_forces(), expected.forces)
        assert_agree(atoms.get_stress(voigt=False), expected.stress[0])
    assert_runs_our_kernels(lambda: calculator.calculate(atoms), flags)
    # NequIP reads this entry of the archive, and imports what it names.
    assert zipfile.Path(path, "nequip_custom_ops_libs.txt").read_text() == "keyreduce"


@pytest.mark.slow
def test_nequip_through_its_package_command(nequip_checkpoint, tmp_path):
    """The command gets an accelerated model. What it writes is stock, and can be sped up."""
    path = tmp_path / "model.nequip.zip"
    run_python(f"""
        import keyreduce, torch
        keyreduce.enable_torchscript()
        from nequip.model import ModelFromPackage
        from nequip.model.saved_models.package import data_dict_from_package
        from nequip.scripts import package

        def load_accelerated(*args, load=package.load_saved_model, **options):
            return keyreduce.accelerate(load(*args, **options), tabulate=True)

        package.load_saved_model = load_accelerated
        package.main(["build", {str(nequip_checkpoint)!r}, {str(path)!r}])

        model, data = ModelFromPackage({str(path)!r}), data_dict_from_package({str(path)!r})
        expected = model["sole_model"].eval()(dict(data))["forces"]
        keyreduce.accelerate(model, tabulate=True)
        with torch.profiler.profile() as profile:
            forces = model["sole_model"](dict(data))["forces"]
        assert "reduce::_spline_basis" in {{event.key for event in profile.key_averages()}}
        assert (forces - expected).abs().max() <= 5e-5 * expected.abs().max()

        atoms = len(data["pos"])
        cell = data["cell"].view(3, 3).numpy()
        frozen = keyreduce.freeze(model).compute([29] * atoms, data["pos"].detach(), cell, True)
        difference = torch.from_numpy(frozen.forces) - expected
        assert difference.abs().max() <= 5e-5 * expected.abs().max()
    """)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith((".pkl", "extern_modules"))]
        assert len(names) > 2
        assert not any(b"keyreduce" in archive.read(name) for name in names)
