"""docs/tutorial.md, from an installed wheel and outside the checkout: `make test-tutorial`."""

import csv
import os
import re
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from support.lammps import HEADERS, LMP, tables_of
from support.paths import ROOT
from support.processes import run

# Each block of the page, with the name under which it is to be saved, if any.
BLOCKS = re.findall(
    r"(?ms)(?:as `([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text()
)
# Both ranks run on this machine, through shared memory, whoever the user is.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
COMPARE = """
import ase.io, keyreduce, sys
keyreduce.enable_torchscript()
from sevenn.calculator import SevenNetCalculator
assert keyreduce.library_path.startswith(sys.prefix)
atoms = ase.io.read("valid.extxyz")
stock = SevenNetCalculator("checkpoint_best.pth", device="cpu").get_forces(atoms)
frozen = keyreduce.Potential.load("alloy.safetensors").calculator().get_forces(atoms)
assert abs(frozen - stock).max() < 1e-4 * abs(stock).max()
"""


def new_environment(folder):
    """Install the wheel and SevenNet. All other packages are links to this interpreter's."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    packages = next(folder.glob("lib/python*/site-packages"))
    lenders = [Path(one) for one in sys.path if one.endswith("site-packages")]
    entries = {entry.name: entry for lender in lenders[::-1] for entry in lender.iterdir()}
    for name, entry in entries.items():
        if not name.startswith(("keyreduce", "sevenn", "__pycache__")) and entry.suffix != ".pth":
            (packages / name).symlink_to(entry)
    (wheel,) = (ROOT / "build/tutorial").glob("*.whl")
    sevenn = f"sevenn=={metadata.version('sevenn')}"
    run(folder / "bin/python", "-m", "pip", "install", "--no-deps", wheel, sevenn, cwd=folder)


def test_the_tutorial(tmp_path):
    new_environment(tmp_path / "environment")
    (folder := tmp_path / "my work").mkdir()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= OPEN_MPI | {
        "PATH": os.pathsep.join([f"{tmp_path}/environment/bin", os.defpath, str(LMP.parent)]),
        "LAMMPS_SOURCE": str(HEADERS),
    }
    printed = ""
    for name, language, text in BLOCKS:
        assert bool(name) != (language == "sh")
        if name:
            (folder / name).write_text(text)
        else:
            printed += run("bash", "-euc", text, cwd=folder, env=variables)

    page = (ROOT / "docs/tutorial.md").read_text()
    assert re.search(r"`(keyreduce run: [^`]*)`", page)[1] in printed
    rows = csv.DictReader((folder / "lc.csv").read_text().splitlines())
    errors = [float(row["validset_Energy_RMSE"]) for row in rows]
    assert errors[-1] < errors[0] / 2
    run("python", "-c", COMPARE, cwd=folder, env=variables)

    assert "on 2 procs for 50 steps" in printed
    (table,) = tables_of((folder / "log.lammps").read_text())
    relaxed = float(re.search(r"Relaxed energy in eV: (\S+)", printed)[1])
    assert table["PotEng"][0] == pytest.approx(relaxed, abs=1e-3)
    assert np.ptp(table["TotEng"]) < 0.01 * np.ptp(table["PotEng"])
