"""Molecular dynamics with pretrained SevenNet-0: stock, accelerated, with tables, and frozen."""

import argparse
import math
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keyreduce
import numpy as np
from ase import Atoms, units
from ase.data import atomic_numbers
from ase.md.verlet import VelocityVerlet
from matplotlib.figure import Figure
from potentials import SevenNet
from tqdm import trange
from water import water

sys.path.append(str(Path(__file__).parents[1] / "linear_potential"))
from structures import InputError, add_file_options, read_structures

# The stock model needs about 10 MB per atom of a liquid or a solid.
MOST_STOCK_ATOMS = 500


class Run(NamedTuple):
    """The total energy per atom at each step in eV, and the speed."""

    energies: list[float]
    steps_per_second: float


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="starts from its first structure (default: water)")
    add_file_options(parser)
    add("--molecules", type=int, default=64, help="of water (default: %(default)s)")
    add("--steps", type=int, default=200, help="of the faster models (default: %(default)s)")
    add("--stock-steps", type=int, default=15, help="0 leaves it out (default: %(default)s)")
    add("--timestep", type=float, default=0.5, help="in fs (default: %(default)s)")
    add("--temperature", type=float, default=300, help="at the start, in K (default: %(default)s)")
    add("--plot", type=Path, default="build/energy.png", help="image file (default: %(default)s)")
    options = parser.parse_args(argv)
    least = {"molecules": 1, "steps": 1, "stock_steps": 0, "timestep": 1e-3, "temperature": 0}
    for name, bound in least.items():
        if not bound <= (value := getattr(options, name)) < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be at least {bound}, got {value}")
    if options.file is None and (options.format or options.elements):
        raise InputError("--format and --elements need a file, whose name comes before them")
    if options.plot.suffix[1:].lower() not in Figure().canvas.get_supported_filetypes():
        raise InputError(f"--plot must name an image, such as energy.png, got {options.plot}")
    return options


def with_velocities(atoms: Atoms, temperature: float) -> Atoms:
    """Return a copy with velocities from the Maxwell-Boltzmann distribution."""
    atoms, masses = atoms.copy(), atoms.get_masses()[:, None]
    noise = np.random.default_rng(0).normal(size=(len(atoms), 3))
    atoms.set_momenta(noise * np.sqrt(masses * units.kB * temperature))
    return atoms


def simulate(name: str, calculator: Any, atoms: Atoms, steps: int, timestep: float) -> Run:
    """Move `atoms` in place, without a thermostat."""
    atoms.calc = calculator
    dynamics, energies, seconds = VelocityVerlet(atoms, timestep * units.fs), [], []
    energies.append(atoms.get_total_energy() / len(atoms))
    for _ in trange(steps, desc=f"{name:<12}", unit="step"):
        start = time.perf_counter()
        dynamics.step()
        seconds.append(time.perf_counter() - start)
        energies.append(atoms.get_total_energy() / len(atoms))
    # The median leaves out the first steps, in which torch is still optimising the model.
    return Run(energies, 1 / float(np.median(seconds)))


def save_plot(runs: dict[str, Run], timestep: float, path: Path) -> None:
    """Plot how the total energy changes."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, run), style in zip(reversed(runs.items()), ("-", "--", ":", "k."), strict=False):
        changes = 1e3 * (np.array(run.energies) - run.energies[0])
        axes.plot(timestep * np.arange(len(changes)), changes, style, label=name)
    axes.set(xlabel="Time, fs", ylabel="Change of the total energy, meV per atom")
    axes.legend()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"cannot save the plot to {path}: {error}") from error


def run(options: argparse.Namespace) -> None:
    """Run each model from the same start, and print the comparison."""
    if options.file:
        start = read_structures(options.file, options.format, options.elements)[0]
    else:
        start = water(options.molecules)
    if options.stock_steps and len(start) > MOST_STOCK_ATOMS:
        raise InputError(
            f"the stock model would need many gigabytes for {len(start)} atoms. "
            f"Above {MOST_STOCK_ATOMS} atoms, pass --stock-steps 0"
        )
    package = SevenNet()
    stock: Any = package.model()
    if unknown := [
        one for one in start.symbols.species() if atomic_numbers[one] not in stock.type_map
    ]:
        raise InputError(f"SevenNet-0 was not trained on {', '.join(sorted(unknown))}")
    models = {"stock": stock} if options.stock_steps else {}
    models["accelerated"] = keyreduce.accelerate(package.model())
    models["with tables"] = keyreduce.accelerate(package.model(), tabulate=True)
    print(f"SevenNet-0 on {start.symbols.get_chemical_formula()}, with {len(start)} atoms")

    start, runs, frames = with_velocities(start, options.temperature), {}, []
    calculators = {name: package.calculator(model) for name, model in models.items()}
    calculators["frozen"] = keyreduce.freeze(stock, start.symbols.species()).calculator()
    for name, calculator in calculators.items():
        frames.append(start.copy())
        steps = options.stock_steps if name == "stock" else options.steps
        runs[name] = simulate(name, calculator, frames[-1], steps, options.timestep)
    forces = np.array([[one.get_forces(frame) for frame in frames] for one in calculators.values()])

    speeds = np.array([one.steps_per_second for one in runs.values()])
    rows = {
        "Steps per second": speeds,
        "Speed, relative to the first column": speeds / speeds[0],
        "Largest force difference to it, eV/Å": np.abs(forces - forces[0]).max((1, 2, 3)),
    }
    print(f"\n{'':<38}", *(f"{name:>12}" for name in runs))
    for title, values in rows.items():
        print(f"{title:<38}", *(f"{value:>12.3g}" for value in values))
    print(
        f"The forces are those at the end of each run, and reach {np.abs(forces).max():.3g} eV/Å."
    )
    save_plot(runs, options.timestep, options.plot)
    print(f"\nTotal energy: {options.plot}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the example and return its exit status."""
    warnings.filterwarnings("ignore", "No tensor product accelerator|`torch.jit.* is deprecated")
    try:
        run(parse_arguments(argv))
    except InputError as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
