"""Steps per second of SevenNet-0 on water, in LAMMPS and in ASE. See `make bench-lammps`."""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path

import ase.io
import potentials  # noqa: F401 (It enables TorchScript, which sevenn needs.)
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from sevenn.calculator import SevenNetCalculator
from water import water

# The first run only warms up.
SCRIPT = """
units metal
read_data water.data
pair_style zero 2.0
pair_coeff * *
variable keyreduce_package string {package}
variable keyreduce_elements string "O H"
fix keyreduce all external pf/callback 1 1
plugin load {plugin}
fix move all nve
timestep 0.0005
run 0
print "energy $(pe)"
run {steps} pre no
"""


def in_ase(atoms: Atoms, steps: int) -> tuple[float, float]:
    """Return the first energy and the steps per second, with SevenNet's own calculator."""
    atoms = atoms.copy()
    atoms.calc = SevenNetCalculator("7net-0", device="cpu")
    energy, start = atoms.get_potential_energy(), time.perf_counter()
    VelocityVerlet(atoms, 0.5 * units.fs).run(steps)
    return energy, steps / (time.perf_counter() - start)


def in_lammps(atoms: Atoms, steps: int, built: Path, variant: str) -> tuple[float, float]:
    """Return the first energy and the steps per second, as LAMMPS reports them."""
    package, plugin = built / f"sevennet-{variant}.pt2", built / "plugin/keyreduce_lammps.so"
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "water.data")
        ase.io.write(data, atoms, format="lammps-data", specorder=["O", "H"], masses=True)
        script = SCRIPT.format(package=package, plugin=plugin, steps=steps)
        output = subprocess.check_output(built / "env/bin/lmp", input=script, cwd=folder, text=True)
    seconds = float(re.findall(r"Loop time of (\S+)", output)[-1])
    return float(re.findall(r"^energy (\S+)", output, re.MULTILINE)[-1]), steps / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="the folder with LAMMPS, plugin and packages")
    parser.add_argument("--molecules", type=int, default=64)
    parser.add_argument("--steps", type=int, default=30, help="the stock model makes a tenth")
    options = parser.parse_args()
    atoms, built = water(options.molecules), options.built.resolve()
    steps, few = options.steps, max(1, options.steps // 10)

    results = {
        "stock, in ASE": in_ase(atoms, few),
        "accelerated, in LAMMPS": in_lammps(atoms, steps, built, "exact"),
        "with radial tables, in LAMMPS": in_lammps(atoms, steps, built, "tables"),
    }
    expected, stock = results["stock, in ASE"]
    print(f"{f'{len(atoms)} atoms':30} {'steps/s':>8} {'speed':>8}")
    for name, (energy, rate) in results.items():
        if abs(energy - expected) > 1e-5 * len(atoms):
            raise SystemExit(f"{name}: the energy is {energy} eV, but should be {expected}")
        print(f"{name:30} {rate:8.2f} {rate / stock:8.1f}")


if __name__ == "__main__":
    main()
