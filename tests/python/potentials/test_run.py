"""The packages' own commands under `keyreduce run`, beside the same commands without keyreduce."""

import shutil
import sys
import zipfile

import ase.io
import numpy as np
import pytest
from support.processes import run
from support.training import (
    MACE,
    NEQUIP,
    SEVENNET,
    VARIABLES,
    assert_same,
    forces_of,
    needs,
    run_fast,
    run_stock,
    train_both,
)
from training_jobs import UNDER_KEYREDUCE, MaceJob, NequIPJob, SevenNetJob

pytestmark = pytest.mark.no_kernels
slow = pytest.mark.slow
# SevenNet trains only in float32, and logs six decimals.
FLOAT32, FLOAT64 = 2e-4, 1e-8


def assert_same_models(jobs, code, share):
    """Neither model's file needs keyreduce."""
    assert_same(*(forces_of(job.folder, code) for job in jobs), share)


def names_keyreduce(path):
    with zipfile.ZipFile(path) as archive:
        parts = [archive.read(name) for name in archive.namelist() if "debug" not in name]
    # NequIP notes the version of each of its extensions.
    parts = [part.replace(b"keyreduce_nequip", b"") for part in parts]
    return any(b"keyreduce" in part or b"ops.reduce" in part for part in parts)


@needs("sevenn")
@slow
def test_sevennet_from_scratch_then_a_restart_and_an_evaluation(tmp_path):
    fast, stock = jobs = train_both(SevenNetJob, tmp_path, {}, FLOAT32)
    assert_same_models(jobs, SEVENNET.format("checkpoint_2.pth", None), FLOAT32)

    restart = {"train": {"epoch": 4, "continue": {"checkpoint": "checkpoint_2.pth"}}}
    train_both(SevenNetJob, tmp_path, restart, FLOAT32)
    assert len(fast.ends_of_epochs()) == 4

    command = "sevenn", "inference", fast.folder / "checkpoint_4.pth", "valid.extxyz", "-o", "out"
    run_fast(fast.folder, "--tabulate", *command)
    run_stock(stock.folder, *command)
    tables = [
        np.genfromtxt(job.folder / "out/per_atom.csv", delimiter=",", names=True) for job in jobs
    ]
    assert_same(*(table["inferred_force_x"] for table in tables), FLOAT32)


@needs("sevenn")
@slow
def test_fine_tuning_sevennet_0(tmp_path):
    jobs = train_both(SevenNetJob, tmp_path, SevenNetJob.REALISTIC, FLOAT32, molecules=2)
    assert_same_models(jobs, SEVENNET.format("checkpoint_2.pth", None), FLOAT32)


@needs("sevenn")
@slow
def test_sevennet_with_two_modalities(tmp_path):
    def both(file):
        return [{"data_modality": one, "file_list": [{"file": file}]} for one in ("pbe", "scan")]

    changes = {
        "model": {"use_modal_self_inter_intro": True, "use_modal_output_block": True},
        "train": {"use_modality": True},
        "data": {
            "use_modal_wise_shift": True,
            "shift": "elemwise_reference_energies",
            "load_trainset_path": both("train.extxyz"),
            "load_validset_path": both("valid.extxyz"),
        },
    }
    jobs = train_both(SevenNetJob, tmp_path, changes, FLOAT32)
    assert_same_models(jobs, SEVENNET.format("checkpoint_2.pth", "scan"), FLOAT32)


@needs("mace")
def test_mace_trains_and_writes_only_stock_files(tmp_path):
    job = MaceJob(tmp_path, {})
    printed = run_fast(tmp_path, *job.command)
    assert printed.count("keyreduce run:") == 1
    assert "2 SymmetricContraction" in printed
    files = [*tmp_path.rglob("*.model"), *tmp_path.rglob("*.pt")]
    assert tmp_path / "water_compiled.model" in files
    assert [file.name for file in files if names_keyreduce(file)] == []


@needs("mace")
@slow
def test_mace_with_ema_and_swa_then_a_restart_and_an_evaluation(tmp_path):
    changes = {"ema": True, "swa": True, "start_swa": 2, "max_num_epochs": 4}
    fast, stock = jobs = train_both(MaceJob, tmp_path, changes, FLOAT64)
    assert_same_models(jobs, MACE.format("water_stagetwo.model"), FLOAT64)
    run_stock(
        fast.folder, sys.executable, "-c", "import torch; torch.jit.load('water_compiled.model')"
    )

    before = len(fast.losses())
    train_both(MaceJob, tmp_path, changes | {"restart_latest": True, "max_num_epochs": 5}, FLOAT64)
    assert before < len(fast.losses()) < 2 * before

    model = fast.folder / "water.model"
    command = "mace_eval_configs", "--configs=valid.extxyz", f"--model={model}", "--output=out.xyz"
    run_fast(fast.folder, *command)
    run_stock(stock.folder, *command)
    assert_same(*(ase.io.read(job.folder / "out.xyz").arrays["MACE_forces"] for job in jobs), 1e-7)


@pytest.fixture(scope="module")
def mace_foundation(tmp_path_factory):
    job = MaceJob(tmp_path_factory.mktemp("foundation"), {"max_ell": 3, "correlation": 3})
    run_fast(job.folder, *job.command)
    return str(job.folder / "water.model")


@needs("mace")
@slow
@pytest.mark.parametrize(
    "changes",
    [
        {"multiheads_finetuning": False},
        {"multiheads_finetuning": False, "lora": True, "lora_rank": 2},
        {"multiheads_finetuning": True, "pt_train_file": "train.extxyz", "force_mh_ft_lr": True},
    ],
    ids=["plain", "lora", "two-heads"],
)
def test_fine_tuning_mace(changes, mace_foundation, tmp_path):
    changes = changes | {"foundation_model": mace_foundation, "E0s": "foundation"}
    jobs = train_both(MaceJob, tmp_path, changes, FLOAT64, structures=10)
    assert_same_models(jobs, MACE.format("water.model"), FLOAT64)


@needs("mace")
@slow
def test_mace_on_two_processes(tmp_path):
    launcher = sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"
    launcher += "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    changes = {"distributed": True, "launcher": "torchrun"}
    jobs = train_both(MaceJob, tmp_path, changes, FLOAT64, [*launcher, "--no-python"])
    assert_same_models(jobs, MACE.format("water.model"), FLOAT64)


@needs("nequip")
@slow
def test_nequip_from_scratch_then_packaging_fine_tuning_and_a_restart(tmp_path):
    fast, _ = jobs = train_both(NequIPJob, tmp_path, {}, FLOAT64)
    shutil.copy(fast.folder / "epoch=1.ckpt", fast.folder / "second.ckpt")
    assert_same_models(jobs, NEQUIP.format("epoch=1.ckpt"), FLOAT64)

    package = tmp_path / "water.nequip.zip"
    run_stock(fast.folder, "nequip-package", "build", "second.ckpt", package)
    assert not names_keyreduce(package)
    model = dict.fromkeys(fast.settings(2)["training_module"]["model"])
    model |= {"_target_": "nequip.model.ModelFromPackage", "package_path": str(package)}
    jobs = train_both(NequIPJob, tmp_path / "tuned", {"training_module": {"model": model}}, FLOAT64)
    assert_same_models(jobs, NEQUIP.format("epoch=1.ckpt"), FLOAT64)

    restart = {"ckpt_path": "epoch=1.ckpt", "run": ["train", "val"], "trainer": {"max_epochs": 4}}
    train_both(NequIPJob, tmp_path, restart, FLOAT64)
    assert len(fast.ends_of_epochs()) == 4


@needs("nequip")
@slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_nequip_on_two_processes(strategy, tmp_path):
    """Lightning starts the other process by itself."""
    changes = {"trainer": {"devices": 2, "strategy": strategy}}
    jobs = train_both(NequIPJob, tmp_path, changes, FLOAT64)
    assert_same_models(jobs, NEQUIP.format("epoch=1.ckpt"), FLOAT64)


@needs("nequip")
@slow
def test_nequips_modifier_trains_without_the_command_and_stays_out_of_a_package(tmp_path):
    stock = NequIPJob(tmp_path / "stock", {})
    run_stock(stock.folder, *stock.command)
    inner = stock.settings(2)["training_module"]["model"]
    modified = {"_target_": "nequip.model.modify", "modifiers": [{"modifier": "enable_keyreduce"}]}
    model = dict.fromkeys(inner) | modified | {"model": inner}
    job = NequIPJob(tmp_path / "modified", {"training_module": {"model": model}})
    code = """
import sys, torch
from nequip.scripts.train import main
assert "keyreduce" not in sys.modules
__import__("keyreduce").enable_torchscript()
with torch.profiler.profile() as profile:
    main()
assert "reduce::_convolve" in {event.key for event in profile.key_averages()}
"""
    run(sys.executable, "-c", code, *job.command[1:], cwd=job.folder, env=VARIABLES)
    np.testing.assert_allclose(job.losses(), stock.losses(), rtol=FLOAT64)

    run_stock(job.folder, "nequip-package", "build", "epoch=1.ckpt", "water.nequip.zip")
    expected = forces_of(stock.folder, NEQUIP.format("epoch=1.ckpt"))
    assert_same(forces_of(job.folder, NEQUIP.format("water.nequip.zip")), expected, FLOAT64)


SCRIPT = """
import copy, io, torch
from nequip.model import modify
from potentials import NequIP, SevenNet
from water import water
import keyreduce

def is_fast(package, model):
    batch = package.batch(model, [water(1)])
    with torch.profiler.profile() as profile, torch.jit.optimized_execution(False):
        package.predict(model, batch)
    return "reduce::_spline_basis" in {event.key for event in profile.key_averages()}

small = {"irreps_manual": False, "channel": 2, "lmax": 1, "num_convolution_layer": 1}
sevennet = SevenNet.model(**small, conv_denominator=5.0)
nequip = NequIP.model(num_layers=1, num_features=2, l_max=1, type_names=["H", "O"])
for package, model in (SevenNet(), sevennet), (NequIP(), nequip):
    assert is_fast(package, model)
    assert is_fast(package, copy.deepcopy(model))
    torch.save(model, file := io.BytesIO())
    assert b"keyreduce" not in file.getvalue()
    assert is_fast(package, torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    assert not is_fast(package, keyreduce.restore(model))
assert is_fast(NequIP(), modify(nequip, [{"modifier": "enable_keyreduce", "tabulate": True}]))
"""


@needs("sevenn")
def test_a_script_gets_fast_models_and_stock_pickles(tmp_path):
    (tmp_path / "my script.py").write_text(SCRIPT)
    path = {"PYTHONPATH": str(sys.modules["training_jobs"].__file__).rpartition("/")[0]}
    printed = run(
        *UNDER_KEYREDUCE, "--tabulate", "my script.py", cwd=tmp_path, env=VARIABLES | path
    )
    assert [line for line in printed.splitlines() if line.startswith("keyreduce")] == [
        f"keyreduce run: accelerated a {name} with radial tables, by replacing 1 {layer}"
        for name, layer in [("SevenNet", "IrrepsConvolution"), ("NequIP", "TensorProductScatter")]
    ]
