"""A frozen MACE beside Symmetrix-XL. The model has the shape of MACE-MPA-0 medium.

Each engine runs with its own defaults, through its ASE calculator, in a process of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import keyreduce
import numpy as np
import torch
from harness.remote import Server, running
from potentials import ELEMENTS as ALL_ELEMENTS
from potentials import Mace

from equivariant.engine_server import ELEMENTS, structure_of
from equivariant.frozen import _in_turns, _report

_FOLDER = tempfile.TemporaryDirectory()
_PEER = Path(sys.prefix).with_name("symmetrix") / "bin/python"


class Race(NamedTuple):
    """The first three are the arguments of `structure_of`. `target` is the speed to reach."""

    material: str
    size: int
    rattle: float
    threads: int
    target: float


RACES = [
    Race("water", 334, 0, 1, 2),
    Race("MgO", 1, 0.1, 1, 3),
    Race("water", 334, 0, 2, 2),
    Race("MgO", 3, 0.1, 2, 2),
    Race("MgO", 8, 0.1, 2, 2),
    Race("MgO", 5, 0.01, 2, 1.5),
    Race("alloy", 6, 0.1, 2, 1.5),
]


@cache
def _model() -> Any:
    torch.set_default_dtype(torch.float64)
    return Mace.model(
        first="RealAgnosticDensityInteractionBlock",
        later="RealAgnosticDensityResidualInteractionBlock",
        distance_transform="Agnesi",
        pair_repulsion=True,
    )


@cache
def _our_file(dtype: str) -> str:
    path = Path(_FOLDER.name, f"{dtype}.safetensors")
    keyreduce.freeze(_model(), dtype=dtype).save(path)
    print(f"All 89 elements in {dtype}: {path.stat().st_size / 1e6:.0f} MB")
    return str(path)


@cache
def _their_file(material: str) -> str:
    """Symmetrix-XL converts a model beside mace-torch, for the elements of one material."""
    source = "import sysconfig; print(sysconfig.get_path('purelib'))"
    sys.path.append(subprocess.check_output([_PEER, "-c", source], text=True).strip())
    from symmetrix.extract_mace_data import extract_mace_data

    checkpoint, path = Path(_FOLDER.name, "mace.model"), Path(_FOLDER.name, f"{material}.json")
    torch.save(_model(), checkpoint)
    path.write_text(json.dumps(extract_mace_data(str(checkpoint), species=ELEMENTS[material])))
    return str(path)


@contextmanager
def _engine(python: Path, threads: int) -> Iterator[Server]:
    # These would limit the threads of the peer's matrix products.
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]
    with running(python, "equivariant.engine_server", {"OMP_NUM_THREADS": str(threads)}) as server:
        yield server


def _sides(material: str, dtype: str) -> list[tuple[Path, str]]:
    return [(Path(sys.executable), _our_file(dtype)), (_PEER, _their_file(material))]


def _race(race: Race, dtype: str, scale: float, seconds: float) -> None:
    size = max(round(race.size * scale ** (1 if race.material == "water" else 1 / 3)), 1)
    workload = dtype, race.material, size, race.rattle, torch.initial_seed()
    with ExitStack() as stack:
        forces, turns = [], []
        for python, path in _sides(race.material, dtype):
            server = stack.enter_context(_engine(python, race.threads))
            forces.append(np.array(server.ask("forces", path, *workload)))
            turns.append(partial(server.ask, "seconds", path, *workload))
        difference = np.abs(forces[0] - forces[1]).max() / np.abs(forces[1]).max()
        if not difference <= 1e-3:
            raise SystemExit(f"{race}: the forces differ by {difference:.2g} of the largest")
        ours, theirs = _in_turns(seconds, *turns)
    rattle = f" rattled by {race.rattle} Å" if race.rattle else ""
    print(
        f"{race.material}{rattle}, {len(forces[0])} atoms, {dtype}, {race.threads} threads: "
        f"frozen {ours * 1e3:.4g} ms, Symmetrix-XL {theirs * 1e3:.4g} ms, "
        f"forces within {difference:.0e}"
    )
    _report("speed", theirs / ours, at_least=race.target)


def _memory(dtype: str, scale: float) -> None:
    """The memory per atom is the growth from a small box of water to a large one."""
    sizes, per_atom = [max(round(334 * scale), 1) * factor for factor in (1, 4)], []
    for python, path in _sides("water", dtype):
        peaks = []
        for size in sizes:
            with _engine(python, 2) as server:
                peaks.append(server.ask("peak_bytes", path, dtype, "water", size, 0, 0))
        per_atom.append((peaks[1] - peaks[0]) / (3 * (sizes[1] - sizes[0])))
    ours, theirs = per_atom
    print(
        f"Memory per atom, {dtype}: frozen {ours / 1e3:.1f} kB, Symmetrix-XL {theirs / 1e3:.1f} kB"
    )
    _report("share of the peer's", ours / theirs, at_most=0.5)


def beside_symmetrix(scale: float, seconds: float) -> None:
    """Compare the time of a step and the memory per atom, in both types."""
    if not _PEER.exists():
        print(f"skipped, because {_PEER} is missing. `make bench` installs it")
        return
    for dtype in "float32", "float64":
        for race in RACES:
            _race(race, dtype, scale, seconds)
        _memory(dtype, scale)


def new_compounds() -> None:
    """Take one step on each of 30 small crystals, beside `accelerate` without tables."""
    random = np.random.default_rng(torch.initial_seed())
    compounds = random.permutation(ALL_ELEMENTS)[:60].reshape(30, 2).tolist()
    with _engine(Path(sys.executable), 2) as server:
        ours = server.ask("new_crystals", _our_file("float64"), compounds)
    calculator, theirs = Mace().calculator(keyreduce.accelerate(_model())), []
    # TorchScript optimises the model in its first calls, which do not count.
    for numbers in compounds[-3:] + compounds:
        atoms = structure_of("MgO", 1, 0.1, 0)
        atoms.numbers, atoms.calc, start = numbers * 4, calculator, time.perf_counter()
        atoms.get_forces()
        theirs.append(time.perf_counter() - start)
    total, other = sum(ours["seconds"]), sum(theirs[3:])
    print(f"30 crystals of 8 atoms, float64: frozen {total:.2f} s, accelerated {other:.2f} s")
    _report("speed", other / total, at_least=1)
    _report("peak memory of the process, in GB", ours["bytes"] / 1e9, at_most=1)
    _report("most seconds for a crystal with three new pairs", max(ours["seconds"]), at_most=0.1)
