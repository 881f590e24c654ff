"""The stored potential gives the same results however LAMMPS divides the atoms among its ranks."""

import json
import re
import shutil

import numpy as np
import pytest
from ase import Atoms
from keyreduce.cli import _lammps_plugin, main
from support.frozen import EXPECTED, STORED, STRUCTURES, compute, stored
from support.lammps import (
    DRIFT,
    HEADERS,
    assert_matches,
    assert_matches_evaluator,
    layer_of_water,
    simulate,
)
from water import water

slow = pytest.mark.slow
# The shell's parent is LAMMPS.
STATUS = 'shell "cat /proc/$PPID/status /proc/$PPID/maps >> status"'


def test_two_ranks_give_the_results_of_the_stock_model(tmp_path):
    expected = json.loads(EXPECTED.read_text())["liquid"]
    frame = simulate(tmp_path, STRUCTURES["liquid"](), STORED, ranks=2).frame()
    assert set(frame.ranks) == {0, 1}
    assert_matches(frame, expected)


@pytest.mark.parametrize("ranks", [2, *(pytest.param(one, marks=slow) for one in (1, 3, 8))])
def test_atoms_move_between_ranks_and_into_empty_ones(ranks, double, tmp_path):
    simulation = simulate(tmp_path, layer_of_water(), double, DRIFT, ranks=ranks)
    first, last = simulation.frame(0), simulation.frame()
    if ranks > 1:
        assert len(set(first.ranks)) < ranks
        assert (first.ranks != last.ranks).any()
    for frame in first, last:
        assert_matches_evaluator(frame, stored("float64"))


@slow
@pytest.mark.parametrize("call", ["forward_comm", "reverse_comm"])
def test_a_control_without_the_exchange_fails(call, tmp_path, monkeypatch):
    source = shutil.copytree(_lammps_plugin._SOURCE.parent, tmp_path / "source")
    source /= _lammps_plugin._SOURCE.name
    before, found, after = source.read_text().rpartition(f"comm->{call}(this);")
    assert found
    source.write_text(before + after)
    monkeypatch.setattr(_lammps_plugin, "_SOURCE", source)
    plugin = tmp_path / "control.so"
    assert main(["lammps-plugin", "--headers", str(HEADERS), "--output", str(plugin)]) == 0
    frame = simulate(tmp_path, STRUCTURES["liquid"](), STORED, ranks=2, plugin=plugin).frame()
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_matches(frame, json.loads(EXPECTED.read_text())["liquid"])


@slow
@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("name", STRUCTURES)
def test_narrow_cells_slabs_molecules_and_lone_atoms(name, ranks, double, tmp_path):
    frame = simulate(tmp_path, STRUCTURES[name](), double, ranks=ranks).frame()
    assert_matches_evaluator(frame, stored("float64"))
    assert frame.energy == pytest.approx(json.loads(EXPECTED.read_text())[name]["energy"], abs=1e-3)


@slow
@pytest.mark.parametrize("ranks", [3, 8])
def test_tiled_domains_that_are_balanced_during_the_run(ranks, double, tmp_path):
    atoms = layer_of_water()
    atoms.cell = atoms.cell.diagonal()
    commands = "comm_style tiled\nbalance 1 rcb\nfix balance all balance 4 1 rcb" + DRIFT
    simulation = simulate(tmp_path, atoms, double, commands, ranks=ranks)
    first, last = simulation.frame(0), simulation.frame()
    assert len(set(last.ranks)) == ranks
    assert (first.ranks != last.ranks).any()
    assert_matches_evaluator(last, stored("float64"))


def test_threads_run_inside_a_rank_without_torch_or_a_second_openmp(tmp_path):
    forces, counts = [], []
    for threads in None, 3:
        simulation = simulate(tmp_path, water(32), STORED, f"run 0\n{STATUS}", threads=threads)
        status = (tmp_path / "status").read_text()
        (tmp_path / "status").unlink()
        forces.append(simulation.frame().forces)
        counts.append(int(re.search(r"Threads:\s+(\d+)", status)[1]))
        files = set(re.findall(r"/\S+\.so\S*", status))
        assert any("libkeyreduce_runtime" in file for file in files)
        assert [file for file in files if re.search("libtorch|libc10", file)] == []
        assert len([file for file in files if re.search("lib[gi]?omp[.5-]", file)]) == 1
    assert counts[1] >= counts[0] + 2
    np.testing.assert_array_equal(*forces)


@slow
def test_threads_and_ranks_together(tmp_path):
    simulation = simulate(tmp_path, water(32), STORED, DRIFT, ranks=2, threads=2)
    assert "2 MPI tasks x 2 OpenMP threads" in simulation.output
    assert_matches_evaluator(simulation.frame(), stored())


@slow
def test_a_rank_with_ghosts_only(tmp_path):
    atoms = Atoms("CO", [[9.5, 5, 5], [8.4, 5, 5]], cell=[20, 10, 10], pbc=True)
    simulation = simulate(tmp_path, atoms, STORED, ranks=2)
    assert re.search(r"Nlocal: +1 ave +2 max +0 min", simulation.output)
    assert re.search(r"Nghost: .* [1-9]\d* min", simulation.output)
    assert_matches_evaluator(simulation.frame(), stored())


@slow
def test_the_total_of_100000_atoms_keeps_its_digits(tmp_path):
    atoms, edits = water(6), {"plugin load": "replicate 18 18 18\nplugin load"}
    table = simulate(tmp_path, atoms, STORED, "undump all\nrun 0", ranks=2, edits=edits).table
    expected = compute(stored("float64"), atoms).energy
    assert table["Atoms"][0] > 100_000
    # A total in float32 would be up to 4e-5 eV per atom off from its last rounding alone.
    assert table["PotEng"][0] / table["Atoms"][0] == pytest.approx(expected / len(atoms), abs=5e-6)


@slow
def test_memory_does_not_grow_over_300_steps_in_as_many_cells(tmp_path):
    commands = f"""
        undump all
        fix breathe all deform 1 x wiggle 1.5 0.07 y wiggle 1 0.05 units box
        velocity all create 3000 1
        fix drift all nve/noforce
        run 300
        {STATUS}
        run 300
        {STATUS}
    """
    simulation = simulate(tmp_path, water(32), STORED, commands)
    assert len(set(zip(simulation.table["Lx"], simulation.table["Ly"], strict=True))) > 240
    before, after = map(int, re.findall(r"VmRSS:\s+(\d+) kB", (tmp_path / "status").read_text()))
    assert after - before < 3000
