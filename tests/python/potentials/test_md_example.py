"""The example behind `make example-md`."""

import pytest
from support.models import Atoms, crystal

pytest.importorskip("sevenn", reason="needs sevenn, which `make test-potentials` installs")
import md

pytestmark = pytest.mark.no_kernels


@pytest.mark.slow
@pytest.mark.parametrize("from_a_file", [False, True])
def test_three_columns_and_a_plot(from_a_file, tmp_path, capsys):
    crystal().write(file := tmp_path / "crystal.cif")
    start = [file] if from_a_file else ["--molecules", 2]
    options = "--steps", 4, "--stock-steps", 2, "--plot", tmp_path / "energy.png"
    assert md.main(list(map(str, [*start, *options]))) == 0
    lines = capsys.readouterr().out.splitlines()
    assert ("CSi" if from_a_file else "H4O2") in lines[0]
    row = next(line for line in lines if "force difference" in line)
    stock, exact, tables = map(float, row.split()[-3:])
    assert stock == 0 < exact < 1e-4
    assert 0 < tables < 1e-3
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
    ],
)
def test_bad_input(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Atoms("Rn").write("radon.xyz")
    assert md.main(options) == 1
    assert message in capsys.readouterr().err
