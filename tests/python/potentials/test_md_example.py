"""The example behind `make example-md`."""

import pytest
from support.models import Atoms, crystal

pytest.importorskip("sevenn", reason="needs sevenn, which `make test-potentials` installs")
import md

pytestmark = pytest.mark.no_kernels


@pytest.mark.slow
@pytest.mark.parametrize("source", ["water", "CIF", "LAMMPS"])
def test_four_columns_and_a_plot(source, tmp_path, capsys):
    crystal().write(tmp_path / "crystal.cif")
    crystal().write(tmp_path / "data.crystal", "lammps-data", specorder=["Si", "C"])
    start = {
        "water": ["--molecules", 2],
        "CIF": [tmp_path / "crystal.cif"],
        "LAMMPS": [tmp_path / "data.crystal", "--elements", "Si", "C"],
    }[source]
    options = "--steps", 4, "--stock-steps", 2, "--plot", tmp_path / "energy.png"
    assert md.main(list(map(str, [*start, *options]))) == 0
    lines = capsys.readouterr().out.splitlines()
    assert ("H4O2" if source == "water" else "CSi") in lines[0]
    row = next(line for line in lines if "force difference" in line)
    stock, exact, tables, frozen = map(float, row.split()[-4:])
    assert stock == 0 < exact < 1e-4
    assert 0 < tables < 1e-3
    assert 0 < frozen < 1e-3
    assert (tmp_path / "energy.png").stat().st_size > 5000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--steps", "0"], "--steps must be at least 1"),
        (["--timestep", "nan"], "--timestep must be at least"),
        (["--plot", "energy.txt"], "--plot must name an image"),
        (["--molecules", "400"], "pass --stock-steps 0"),
        (["missing.xyz"], "no such file"),
        (["radon.xyz"], "not trained on Rn"),
        (["radon.lmp"], "--elements O H"),
        (["radon.lmp", "--format", "lammps-data", "--elements", "Rn"], "not trained on Rn"),
        (["--elements", "O", "H", "radon.lmp"], "need a file, whose name comes before them"),
    ],
)
def test_bad_input(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Atoms("Rn").write("radon.xyz")
    Atoms("Rn", cell=[9, 9, 9]).write("radon.lmp", "lammps-data")
    assert md.main(options) == 1
    assert message in capsys.readouterr().err
