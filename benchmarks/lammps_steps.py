"""A frozen potential on water, in LAMMPS and outside it. See `make bench-lammps`."""

import argparse
import os
import random
import re
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from harness.report import verdict
from keyreduce_runtime import Potential
from water import water

# The first step only warms up. LAMMPS renews its neighbour list once in the timed ones, while the
# bare evaluator keeps its own. The shell's parent is the first rank.
_SCRIPT = """
units metal
read_data water.data
plugin load "{plugin}"
{pair}
neighbor {skin} bin
neigh_modify every {steps} check no
velocity all create 300 1
fix move all nve
timestep 0.0005
run 0
print "energy $(pe)"
run {steps} pre no
shell "cat /proc/$PPID/status > status"
"""
# Open MPI counts the bytes that each rank sends, and writes them to a file.
_COUNTING = {"enable": "2", "enable_output": "3", "filename": "sent"}


class Lammps:
    """Runs a box of water in a new LAMMPS."""

    def __init__(self, options: argparse.Namespace, atoms: Atoms, folder: Path) -> None:
        self.options, self.folder = options, folder
        ase.io.write(folder / "water.data", atoms, "lammps-data", specorder=["O", "H"], masses=True)
        self.pair = f'pair_style keyreduce\npair_coeff * * "{options.potential.resolve()}" O H'

    def run(self, ranks: int, steps: int, *flags: str, pair: str = "", threads: int = 1) -> str:
        """Return what LAMMPS prints. The flags are for mpirun."""
        options = self.options
        script = _SCRIPT.format(
            plugin=options.plugin.resolve(), pair=pair or self.pair, skin=options.skin, steps=steps
        )
        (self.folder / "in.water").write_text(script)
        mpirun = [
            *shlex.split(options.mpirun),
            "--bind-to",
            "none",
            "-wdir",
            str(self.folder),
            *flags,
        ]
        return subprocess.check_output(
            [*mpirun, "-np", str(ranks), options.lmp.resolve(), "-in", "in.water"],
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            text=True,
        )

    def seconds(self, ranks: int, threads: int, energy: float) -> float:
        """Return the time of a step, after checking the first energy."""
        output = self.run(ranks, self.options.steps, threads=threads)
        if abs(_last(r"^energy (\S+)", output) / energy - 1) > 1e-6:
            raise SystemExit(f"the energy should be {energy} eV:\n{output}")
        return _last(r"^Loop time of (\S+)", output) / int(self.options.steps)

    def megabytes(self, ranks: int, pair: str = "") -> float:
        """Return the peak memory of the first rank."""
        self.run(ranks, 2, pair=pair)
        return _last(r"^VmHWM:\s+(\d+)", (self.folder / "status").read_text()) * 1024 / 1e6

    def traffic(self) -> tuple[float, float]:
        """Return a rank's bytes per step, less LAMMPS's own, and its number of ghosts."""
        # On 8 ranks, no rank is its own neighbour, so MPI sees every exchange.
        flags = [f"--mca pml_monitoring_{key} {one}" for key, one in _COUNTING.items()]
        totals = []
        for pair in self.pair, self.without_model():
            output = self.run(8, 1, *" ".join(flags).split(), pair=pair)
            text = "".join(path.read_text() for path in self.folder.glob("sent.*"))
            totals.append(sum(map(int, re.findall(r"(?m)^E\s+\d+\s+\d+\s+(\d+) bytes", text))))
        # The script evaluates the model twice.
        return (totals[0] - totals[1]) / (2 * 8), _last(r"^Nghost: +(\S+)", output)

    def without_model(self) -> str:
        """Return a pair style that computes nothing, with the same ghosts and neighbour list."""
        cutoff = Potential.load(self.options.potential).cutoff
        return f"pair_style zero {cutoff} full\npair_coeff * *"


def _last(pattern: str, text: str) -> float:
    return float(re.findall(pattern, text, re.MULTILINE)[-1])


def _bare_seconds(potential: Potential, atoms: Atoms, steps: int) -> float:
    moves = np.random.default_rng(0).normal(0, 0.008, atoms.positions.shape)
    times = []
    for step in range(steps + 1):
        potential.compute(atoms.numbers, atoms.positions + step * moves, atoms.cell, True)
        times.append(time.perf_counter())
    return (times[-1] - times[0]) / steps


def _in_turns(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Return each contender's median time. Their order is shuffled in every round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    shuffled = random.Random(0)
    for _ in range(rounds):
        for name in shuffled.sample(list(contenders), len(contenders)):
            times[name].append(contenders[name]())
    return {name: statistics.median(one) for name, one in times.items()}


def _report(title: str, value: float, target: str = "", is_met: bool = True) -> None:
    outcome = f"; target {target}: {verdict(is_met)}" if target else ""
    print(f"  {title:<52}{value:8.5g}{outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", type=Path)
    parser.add_argument("potential", type=Path, help="a frozen potential that knows H and O")
    parser.add_argument("--lmp", type=Path, required=True, help="the LAMMPS program")
    parser.add_argument("--mpirun", required=True, help="Open MPI's launcher, with its options")
    parser.add_argument("--molecules", type=int, default=667)
    parser.add_argument("--skin", type=float, default=2.0, help="in Å. This is LAMMPS's default")
    parser.add_argument("--steps", type=int, default=4, help="the timed steps in each turn")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    atoms, potential = water(options.molecules), Potential.load(options.potential, threads=1)
    energy = potential.compute(atoms.numbers, atoms.positions, atoms.cell, True).energy

    print(f"{potential.origin}, {len(atoms)} atoms, a skin of {options.skin} Å")
    with tempfile.TemporaryDirectory() as folder:
        lammps = Lammps(options, atoms, Path(folder))
        contenders = {
            "the bare evaluator on one thread": lambda: _bare_seconds(
                potential, atoms, options.steps
            ),
            "one rank": lambda: lammps.seconds(1, 1, energy),
            "two ranks": lambda: lammps.seconds(2, 1, energy),
            "one rank of two threads": lambda: lammps.seconds(1, 2, energy),
        }
        times = _in_turns(contenders, options.rounds)
        for name, seconds in times.items():
            _report(f"{name}, ms per step", round(1e3 * seconds, 1))
        bare, one, two, threaded = times.values()
        _report(
            "one rank's time beside the bare one", round(one / bare, 3), "<= 1.1", one <= 1.1 * bare
        )
        _report("speed of two ranks beside one", round(one / two, 3), ">= 1.8", one >= 1.8 * two)
        _report("speed of two threads beside one", round(one / threaded, 3))
        extra = lammps.megabytes(2) - lammps.megabytes(2, lammps.without_model())
        _report("MB of one of two ranks, beyond LAMMPS's own", round(extra), "<= 100", extra <= 100)
        sent, ghosts = lammps.traffic()
        _report("MB that one of 8 ranks sends per step", round(sent / 1e6, 1))
        _report("that in bytes per ghost, with those in the skin", round(sent / ghosts))


if __name__ == "__main__":
    main()
