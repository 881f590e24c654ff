"""Frozen potentials on periodic water, through their ASE calculator and with the neighbour list."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import keyreduce
import numpy as np
import torch
from harness.remote import running
from harness.report import verdict

from equivariant.frozen_steps import FLIGHT, Steps, model_of
from equivariant.operation_counts import multiply_adds, peak_rate
from equivariant.process import TUNED

_FOLDER = tempfile.TemporaryDirectory()
# For each model: the molecules, the threads and the speed to reach beside the stock model.
_TARGETS = {
    "7net-0": [(64, 2, 60), (3, 2, 30), (3, 1, 40)],
    "7net-l3i5": [(64, 2, 60)],
    "M": [(64, 2, 40)],
}
_LOAD = "from keyreduce_runtime import Potential; potential = Potential.load(sys.argv[1])"
_IMPORT_ASE = "import sys, ase.calculators.calculator; from water import water"
_FIRST_FORCES = f"""{_IMPORT_ASE}; {_LOAD}
atoms = water(64); atoms.calc = potential.calculator(); atoms.get_forces()
"""
# The second step moves the atoms far enough to renew the neighbour list.
_PEAK_MEMORY = f"""{_IMPORT_ASE}; {_LOAD}
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
atoms, before = water(int(sys.argv[2])), peak()
atoms.calc = potential.calculator()
for _ in range(2): atoms.get_forces(); atoms.positions += 1
print((peak() - before) / len(atoms))
"""


@cache
def _file_of(name: str, dtype: str) -> Path:
    model, start = model_of(name), time.process_time()
    path = Path(_FOLDER.name, f"{name}-{dtype}")
    keyreduce.freeze(model, dtype=dtype).save(path)
    seconds = time.process_time() - start
    print(f"{name} in {dtype}: {path.stat().st_size / 1e6:.0f} MB")
    target = 10 if (name, dtype) == ("7net-0", "float32") else None
    _report("freeze, in seconds of CPU time", seconds, at_most=target)
    return path


def _steps(name: str, molecules: float, threads: int, dtype: str = "float32") -> Steps:
    potential = keyreduce.Potential.load(_file_of(name, dtype), threads)
    steps = Steps(potential.calculator(), max(round(molecules), 1), torch.initial_seed())
    steps()
    return steps


def _in_turns(seconds: float, *contenders: Callable[[], float]) -> list[float]:
    """Return the median of each contender's own timings, in seconds."""
    deadline = time.perf_counter() + seconds
    rounds: list[list[float]] = []
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([contender() for contender in contenders])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _report(
    title: str, value: float, at_least: float | None = None, at_most: float | None = None
) -> None:
    outcome = ""
    if at_least is not None:
        outcome = f"; target >= {at_least}: {verdict(value >= at_least)}"
    if at_most is not None:
        outcome = f"; target <= {at_most}: {verdict(value <= at_most)}"
    print(f"  {title:<52}{value:8.3g}{outcome}", flush=True)


def _beside_peer(
    name: str,
    has_tables: bool,
    rows: list[tuple[float, int, float]],
    seconds: float,
    settings: dict[str, str],
) -> None:
    _file_of(name, "float32")
    with running(Path(sys.executable), "equivariant.frozen_steps", TUNED | settings) as server:
        for molecules, threads, target in rows:
            ours = _steps(name, molecules, threads)
            peer = name, has_tables, len(ours.atoms) // 3, torch.initial_seed()
            expected = np.array(server.ask("forces", *peer))
            if not np.abs(ours.at(FLIGHT) - expected).max() <= 2e-4 * np.abs(expected).max():
                raise SystemExit(f"{name}: the frozen forces differ from the peer's")

            def theirs(request: tuple[object, ...] = ("seconds", threads, *peer)) -> float:
                return float(server.ask(*request))

            # TorchScript optimises the model in its first calls.
            theirs()
            frozen, other = _in_turns(seconds, ours.seconds, theirs)
            who = "accelerated with tables" if has_tables else "stock"
            print(
                f"{name}, {len(ours.atoms)} atoms, {threads} threads: "
                f"frozen {frozen * 1e3:.3g} ms, "
                f"{who} {other * 1e3:.0f} ms"
            )
            _report("speed", other / frozen, at_least=target)


def beside_stock(scale: float, seconds: float, name: str) -> None:
    """Time a step beside the stock model, which has the tuned allocator."""
    rows = [(size * scale, threads, float(target)) for size, threads, target in _TARGETS[name]]
    _beside_peer(name, False, rows, seconds, {})


def beside_tables(scale: float, seconds: float, first: list[str]) -> None:
    """Time a step beside `accelerate` with tables, which is imported from the folders `first`."""
    settings = {"PYTHONPATH": os.pathsep.join([*first, os.environ["PYTHONPATH"]])}
    _beside_peer("7net-0", True, [(640 * scale, 2, 2.5)], seconds, settings)


def threads_and_types(scale: float, seconds: float) -> None:
    """Time SevenNet-0 on one thread and in float64, and compare it with the processor's peak."""
    usual, alone, wide = (
        _steps("7net-0", 64 * scale, threads, dtype)
        for threads, dtype in ((2, "float32"), (1, "float32"), (2, "float64"))
    )
    with peak_rate(threads=2) as peak:
        *times, rate = _in_turns(seconds, usual.seconds, alone.seconds, wide.seconds, peak)
    count = multiply_adds(_file_of("7net-0", "float32"), usual.atoms)
    listed = "{:.1f} ms, on one thread {:.1f} ms, in float64 {:.1f} ms"
    print(f"7net-0, {len(usual.atoms)} atoms:", listed.format(*(1e3 * one for one in times)))
    _report("two threads beside one, speed", times[1] / times[0], at_least=1.8)
    _report("float64 beside float32, time", times[2] / times[0], at_most=2.3)
    _report("millions of multiply-adds per atom", count / len(usual.atoms) / 1e6)
    _report("the peak of two threads, billions per second", rate / 1e9)
    _report("share of the peak", count / times[0] / rate, at_least=0.75)


def _run(source: str, *arguments: object) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", source, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def start_and_size(scale: float, seconds: float) -> None:
    """Measure the time to the first forces, the memory per atom, and the cost of 100,000 atoms."""
    path = _file_of("7net-0", "float32")

    def seconds_of(source: str) -> float:
        start = time.perf_counter()
        _run(source, path)
        return time.perf_counter() - start

    whole, ase = _in_turns(
        seconds, lambda: seconds_of(_FIRST_FORCES), lambda: seconds_of(_IMPORT_ASE)
    )
    _report("seconds to the first forces, beyond importing ASE", whole - ase, at_most=0.5)
    molecules = max(round(3334 * scale), 1)
    per_atom = float(_run(_PEAK_MEMORY, path, molecules))
    _report(f"peak kB per atom, of {3 * molecules} atoms", per_atom / 1e3, at_most=40)
    small, large = (_steps("7net-0", size * scale, 2) for size in (334, 33334))
    times = _in_turns(seconds, small.seconds, large.seconds)
    costs = [one / len(steps.atoms) for one, steps in zip(times, (small, large), strict=True)]
    _report(f"microseconds per atom, of {len(large.atoms)} atoms", costs[1] * 1e6)
    _report(f"the same beside {len(small.atoms)} atoms", costs[1] / costs[0], at_most=1.15)
