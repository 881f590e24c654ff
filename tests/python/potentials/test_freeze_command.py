"""`keyreduce freeze` on each kind of file. The packages' own calculators give the forces."""

import re
import signal
import subprocess
import sys

import ase.io
import pytest
from keyreduce import Potential
from keyreduce.cli import main
from support.frozen import STORED, compute
from support.processes import run
from support.training import (
    MACE,
    NEQUIP,
    VARIABLES,
    assert_same,
    forces_of,
    needs,
    run_fast,
    run_stock,
)
from training_jobs import MaceJob, NequIPJob
from water import water

pytestmark = pytest.mark.no_kernels
FREEZE = sys.executable, "-m", "keyreduce", "freeze"


@needs("sevenn")
def test_a_sevennet_by_name(tmp_path, capsys):
    path = tmp_path / "my water.safetensors"
    arguments = ["7NET-mf-0", str(path), "--elements", "h,", "8", "--dtype", "Float32"]
    assert main(["freeze", *arguments, "--head", "PBE"]) == 0
    printed = capsys.readouterr()
    assert len(re.findall(r"(?m)^\[ *[\d.]+ s\] ", printed.err)) >= 4
    error, largest = re.search(r"(\S+) in forces of up to (\S+),", printed.out).groups()
    assert 0 < float(error) < 5e-5 * float(largest)

    from sevenn.calculator import SevenNetCalculator

    potential, atoms = Potential.load(path), water(2)
    assert potential.elements == (1, 8)
    expected = SevenNetCalculator("7net-mf-0", device="cpu", modal="PBE").get_forces(atoms)
    assert_same(compute(potential, atoms).forces, expected, 1e-4)


@needs("sevenn")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["7net-mf-0"], "R2SCAN.*PBE"),
        (["7net-0", "--elements", "Xx"], "does not know the element 'Xx'"),
        (["7net-none"], "Valid pretrained model names"),
    ],
)
def test_a_failure_is_one_line_and_keeps_the_output(arguments, message, tmp_path, capsys):
    (path := tmp_path / "out").write_bytes(STORED.read_bytes())
    assert main(["freeze", arguments[0], str(path), *arguments[1:]]) == 1
    *steps, last = capsys.readouterr().err.splitlines()
    assert all(line.startswith("[") for line in steps)
    assert re.match(f"keyreduce freeze: error: .*{message}", last)
    assert path.read_bytes() == STORED.read_bytes()


@needs("sevenn")
@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interruption_keeps_the_output(number, status, tmp_path):
    (path := tmp_path / "out").write_bytes(STORED.read_bytes())
    with subprocess.Popen(
        [*FREEZE, "7net-l3i5", path],
        stderr=subprocess.PIPE,
        text=True,
        # A job in the background of a shell inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as process:
        next(line for line in process.stderr if "Reading the layers" in line)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == status
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], STORED.read_bytes())


def assert_freezes(folder, name, expected):
    printed = run(*FREEZE, name, "frozen", cwd=folder, env=VARIABLES)
    assert "runs the code in its pickle" in printed
    result = compute(Potential.load(folder / "frozen"), ase.io.read(folder / "valid.extxyz"))
    assert_same(result.forces, expected, 2e-6)


@needs("nequip")
@pytest.mark.slow
def test_a_nequip_checkpoint_and_its_package(tmp_path):
    run_fast(tmp_path, *NequIPJob(tmp_path, {}).command)
    expected = forces_of(tmp_path, NEQUIP.format("epoch=1.ckpt"))
    assert_freezes(tmp_path, "epoch=1.ckpt", expected)
    run_stock(tmp_path, "nequip-package", "build", "epoch=1.ckpt", "water.nequip.zip")
    (tmp_path / "water.nequip.zip").rename(tmp_path / "water.nequip (1).ZIP")
    assert_freezes(tmp_path, "water.nequip (1).ZIP", expected)


@needs("mace")
@pytest.mark.slow
def test_a_mace_model(tmp_path, capsys):
    run_fast(tmp_path, *MaceJob(tmp_path, {}).command)
    assert_freezes(tmp_path, "water.model", forces_of(tmp_path, MACE.format("water.model")))
    checkpoint = next(tmp_path.glob("checkpoints/*.pt"))
    for path, message in (checkpoint, "only the weights"), ("water_compiled.model", "is compiled"):
        assert main(["freeze", str(tmp_path / path), str(tmp_path / "frozen")]) == 1
        assert message in capsys.readouterr().err
