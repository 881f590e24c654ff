"""From training in Python to dynamics in a C++ program."""

import sys
from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
import torch
from support.cmake_projects import build
from support.paths import ROOT
from support.processes import TOOLS, run
from support.tracing import load_scripted

pytestmark = pytest.mark.no_kernels
vesin = pytest.importorskip("vesin", "0.7", reason="the example needs vesin 0.7")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build("dynamics", tmp_path_factory.mktemp("build"), *vesin.__path__) / "dynamics"


@pytest.fixture(
    scope="module", params=["potential.pt", pytest.param("potential.pt2", marks=pytest.mark.slow)]
)
def example(request, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dynamics")
    model, trainer = folder / request.param, ROOT / "examples/message_passing/train_potential.py"
    flags = ["--package"] if model.suffix == ".pt2" else []
    report = run(sys.executable, trainer, "--steps", 60, "--output", folder, *flags)

    def simulate(name, steps, femtoseconds=2, threads=2):
        files = model, folder / "start.xyz", folder / name
        run(program, *files, steps, femtoseconds, env=TOOLS | {"OMP_NUM_THREADS": str(threads)})
        return folder / name

    return SimpleNamespace(
        folder=folder, report=report, model=model, program=program, simulate=simulate
    )


def test_training_learns_the_forces(example):
    error, size = (float(line.split()[-2]) for line in example.report.splitlines() if "RMS" in line)
    assert error < size / 4


def test_the_first_frame_equals_pythons(example):
    from batches import batch_of, energies_and_forces

    model = load_scripted(example.folder / "potential.pt")
    batch = batch_of([ase.io.read(example.folder / "start.xyz")], model)
    energies, forces = energies_and_forces(model, batch)
    frame = ase.io.read(example.simulate("first.xyz", 1), 0)
    assert frame.get_potential_energy() == pytest.approx(energies.item(), abs=1e-11)
    np.testing.assert_allclose(frame.get_forces(), forces, atol=1e-12)

    def strained(strain):
        change = torch.eye(3, dtype=torch.float64) + strain
        moved = batch._replace(positions=batch.positions @ change, cells=batch.cells @ change)
        return model(*moved).item()

    steps = 1e-5 * torch.eye(9, dtype=torch.float64).view(9, 3, 3)
    virial = [(strained(-step) - strained(step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(frame.info["virial"].ravel(), virial, atol=1e-5)


def test_the_energy_drifts_little_and_as_the_square_of_the_step(example):
    drifts = []
    for steps, femtoseconds in ((50, 4), (100, 2)):
        frames = ase.io.read(example.simulate(f"{steps}.xyz", steps, femtoseconds), ":")
        assert len(frames) == steps // 10 + 1
        frames = [frame for frame in frames if frame.info["time"] % 40 == 0]
        kinetic = np.array([frame.info["kinetic_energy"] for frame in frames])
        totals = kinetic + [frame.get_potential_energy() for frame in frames]
        drifts.append(np.abs(totals - totals[0]).max())
    assert kinetic.max() > 1
    assert drifts[1] < 0.005 * kinetic.max()
    assert 3 < drifts[0] / drifts[1] < 5


def test_two_runs_give_the_same_bits(example):
    first, second = (example.simulate(name, 30).read_bytes() for name in ("a.xyz", "b.xyz"))
    assert first == second


def test_no_python_is_in_the_process(example):
    libraries = [line.split()[0] for line in run("ldd", example.program).splitlines()]
    assert "libkeyreduce.so" in libraries
    assert [name for name in libraries if "python" in name] == []


CELL = 'Lattice="9 0 0 0 9 0 0 0 9"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected more lines"),
        (f"2\n{CELL}\nCu 0 0 0\n", "line 4: expected more lines"),
        ("1\n\nCu 0 0 0\n", "line 2: expected Lattice"),
        (f'1\n{CELL} pbc="T T F"\nCu 0 0 0\n', "periodic in all directions"),
        (f"1\n{CELL}\nCu 0 0 0,5\n", "line 3: expected a symbol and three coordinates"),
        (f"1\n{CELL}\nAg 0 0 0\n", "the model knows Cu, Au, not Ag"),
        (f"2\n{CELL}\nCu 0 0 0\nCu 0 0 0\n", "two atoms overlap"),
        ('1\nLattice="9 0 0 9 0 0 0 0 9"\nCu 0 0 0\n', "no neighbour list"),
    ],
)
def test_a_bad_structure_is_refused(text, message, example, tmp_path):
    (tmp_path / "in.xyz").write_text(text)
    files = example.model, tmp_path / "in.xyz", tmp_path / "out.xyz"
    assert message in run(example.program, *files, succeeds=False)
    assert not files[2].exists()


def test_a_lone_atom_has_no_force(example, tmp_path):
    (tmp_path / "in.xyz").write_text(f"1\n{CELL}\nAu 1 2 3\n")
    run(example.program, example.model, tmp_path / "in.xyz", tmp_path / "out.xyz", 1)
    frame = ase.io.read(tmp_path / "out.xyz")
    assert np.isfinite(frame.get_potential_energy())
    assert frame.get_forces().tolist() == [[0, 0, 0]]


def test_a_damaged_model_is_refused(example, tmp_path):
    model = tmp_path / example.model.name
    model.write_bytes(example.model.read_bytes()[:1000])
    files = model, example.folder / "start.xyz", tmp_path / "out.xyz"
    assert f"cannot load {model}" in run(example.program, *files, succeeds=False)


def test_no_file_is_overwritten(example):
    model, start = example.model, example.folder / "start.xyz"
    assert "exists already" in run(example.program, model, start, start, succeeds=False)
