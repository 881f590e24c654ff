"""An epoch of each package's training command under `keyreduce run`, beside the stock command."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness.report import verdict
from harness.selection import Suite

from equivariant.process import TUNED, call

# These are classes of examples/potentials/training_jobs.py.
_JOBS = {"SevenNet-0": "SevenNetJob", "NequIP": "NequIPJob", "MACE": "MaceJob"}
_STRUCTURES, _MOLECULES, _BATCH = 16, 16, 4
_TARGET = 6


def beside_stock(scale: float, name: str, also_untuned: bool = False) -> None:
    """Run two epochs each way, and time the second, with its validation and its checkpoint.

    The first epoch also holds the calls in which TorchScript optimises the stock model.
    """
    import training_jobs

    kind = getattr(training_jobs, _JOBS[name])
    structures = _BATCH * max(round(_STRUCTURES * scale / _BATCH), 1)
    variables = os.environ | {
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    print(f"{name}: {structures} structures of {3 * _MOLECULES} atoms, {_BATCH} in a batch")
    with tempfile.TemporaryDirectory() as folder:
        stock = training_jobs.without_keyreduce(Path(folder, "stock"), variables)
        contenders: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
            "keyreduce run": (training_jobs.UNDER_KEYREDUCE, variables),
            "stock, tuned allocator": ((), stock | TUNED),
        }
        if also_untuned:
            contenders["stock, default allocator"] = (), stock
        epochs, losses = [], []
        for who, (prefix, environment) in contenders.items():
            job = kind(Path(folder, who), kind.REALISTIC, structures, _MOLECULES, _BATCH)
            start = time.perf_counter()
            process = subprocess.run(
                [*prefix, *job.command],
                cwd=job.folder,
                env=environment,
                capture_output=True,
                check=False,
            )
            whole = time.perf_counter() - start
            if process.returncode != 0:
                raise SystemExit(f"{name}, {who}: {process.stderr.decode()}")
            epochs.append(statistics.median(np.diff(job.ends_of_epochs())))
            losses.append(job.losses())
            if not np.allclose(losses[0], losses[-1], rtol=2e-3):
                raise SystemExit(f"{name}, {who}: the losses differ: {losses}")
            speed = epochs[-1] / epochs[0]
            outcome = (
                f"we are {speed:.2f}x as fast; target >= {_TARGET}x: {verdict(speed >= _TARGET)}"
            )
            times = f"{epochs[-1]:6.2f} s per epoch,{whole:6.1f} s in all"
            print(f"  {who:<25}{times}   {'' if prefix else outcome}", flush=True)


def training_sevennet(scale: float, _seconds: float) -> None:
    """Fine-tune SevenNet-0."""
    call("training.beside_stock", scale, "SevenNet-0", group="sevenn", tuned=False)


def training_nequip(scale: float, _seconds: float) -> None:
    """Train NequIP's preset M. It gains least, so the untuned stock command runs too."""
    call("training.beside_stock", scale, "NequIP", True, group="sevenn", tuned=False)


def training_mace(scale: float, _seconds: float) -> None:
    """Train a MACE with the shape of MACE-MP-0 medium."""
    call("training.beside_stock", scale, "MACE", group="mace", tuned=False)


SUITES: list[Suite] = [training_sevennet, training_nequip, training_mace]
