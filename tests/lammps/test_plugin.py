"""`keyreduce lammps-plugin` builds the plugin, and LAMMPS refuses one from the wrong headers."""

import shutil

import pytest
from keyreduce.cli import main
from support.frozen import STORED, stored
from support.lammps import BUILT, HEADERS, PLUGIN, assert_matches_evaluator, error_of, simulate
from water import water

slow = pytest.mark.slow


def build(headers, output):
    return main(["lammps-plugin", "--headers", str(headers), "--output", str(output)])


@slow
def test_it_prints_a_line_that_loads_the_plugin_from_any_folder(tmp_path, capsys):
    source = tmp_path / "my lammps, $v #1"
    shutil.copytree(HEADERS, source / "src")
    assert build(source, source / 'a "new" folder/plugin.so') == 0
    _, line, style, _ = capsys.readouterr().out.splitlines()
    edits = {f'plugin load "{PLUGIN}"': line, "pair_style keyreduce": style}
    assert_matches_evaluator(simulate(tmp_path, water(4), STORED, edits=edits).frame(), stored())


@pytest.mark.parametrize(
    ("headers", "output", "compiler", "message"),
    [
        ("absent", "plugin.so", "", "there is no folder absent"),
        (BUILT / "env", "plugin.so", "", "lacks pair.h. Some installations"),
        (HEADERS, ".", "", "is a folder"),
        (HEADERS, STORED, "false", "exists, and is no plugin"),
        (HEADERS, "plugin.so", "absent++ -O1", "there is no compiler absent++"),
        (HEADERS, "plugin.so", "false", "false could not build the plugin"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_the_old_plugin(
    headers, output, compiler, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", compiler)
    (tmp_path / "plugin.so").write_text("\x7fELF")
    assert build(headers, output) == 1
    assert message in capsys.readouterr().err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"plugin.so": "\x7fELF"}


@slow
@pytest.mark.parametrize(
    ("header", "old", "new"),
    [
        ("pair.h", "  int suffix_flag; ", "  int suffix_flag, added; "),
        ("pair.h", "  int nparams; ", "  // "),
        ("pair.h", "  virtual void reset_grid() {}", ""),
        ("pair.h", "  virtual void finish() {}", "virtual void finish() {} virtual void more() {}"),
        ("neighbor.h", "  int exclude; ", "  long added; int exclude; "),
        ("comm.h", "  virtual void borders() = 0;", ""),
        ("comm.h", "(class Pair *, int size = 0)", "(class Pair *)"),
        ("atom.h", "  double **x, ", "  double **added, **x, "),
        ("force.h", "  Pair *pair;", "  Pair *added, *pair;"),
    ],
)
def test_headers_that_differ_in_one_member(header, old, new, tmp_path):
    path = shutil.copytree(HEADERS, tmp_path / "headers") / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert build(path.parent, tmp_path / "plugin.so") == 0
    error = error_of(tmp_path, water(4), STORED, ranks=2, plugin=tmp_path / "plugin.so")
    assert f"the headers of another LAMMPS: {header} differs" in error


@slow
def test_the_headers_of_the_year_before(tmp_path):
    assert build(BUILT / "older-headers", tmp_path / "plugin.so") == 0
    error = error_of(tmp_path, water(4), STORED, ranks=2, plugin=tmp_path / "plugin.so")
    assert "was built with the headers of another LAMMPS" in error
