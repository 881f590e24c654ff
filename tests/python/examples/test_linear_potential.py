"""The linear potential example, from its descriptors to its command line."""

import gzip
import subprocess
import sys

import ase.io
import fit
import keyreduce
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.stress import voigt_6_to_full_3x3_stress
from descriptors import Basis
from labels import emt_labels, file_labels, label_keys, lennard_jones_labels
from model import sum_by_system
from structures import bundled_structures, read_structures

pytestmark = pytest.mark.no_kernels

STEP = 1e-5


def rattled(atoms, seed=0):
    atoms.rattle(0.05, seed=seed)
    return atoms


GEOMETRIES = {
    "molecule": rattled(molecule("HCOOH")),
    "own images only": bulk("Cu"),
    "unwrapped triclinic alloy": Atoms(
        "CuAu", [(-3.1, 0.2, 7.0), (1.4, 1.2, 1.5)], cell=[3.1, 3.3, 3.6, 80, 95, 70], pbc=True
    ),
    "slab without a third vector": rattled(fcc111("Al", (1, 1, 2))),
    "wire": Atoms("Ag2", [(0, 0, 0), (1.0, 0.3, 2.5)], cell=[0, 0, 5.2], pbc=[False, False, True]),
    "isolated atom": Atoms("N"),
    "dimer and a distant atom": Atoms("OHH", [(0, 0, 0), (0.2, 0.3, 0.9), (20, 0, 0)]),
}


def assert_gradients_match_finite_differences(atoms, moved):
    basis = Basis([atoms], cutoff=5.0)
    features = sum_by_system(basis.describe([atoms]))

    def difference(shift, strain):
        pair = [atoms.copy(), atoms.copy()]
        for sign, copy in zip((STEP, -STEP), pair, strict=True):
            deformation = np.eye(3) + sign * strain
            copy.positions = atoms.positions @ deformation + sign * shift
            copy.cell = atoms.cell.array @ deformation
        plus, minus = sum_by_system(basis.describe(pair)).values
        return (plus - minus) / (2 * STEP)

    for atom in moved:
        for a in range(3):
            shift = np.zeros((len(atoms), 3))
            shift[atom, a] = 1.0
            expected = difference(shift, np.zeros((3, 3)))
            np.testing.assert_allclose(features.positions_grad[atom, a], expected, 1e-5, 1e-5)
    for a, b in np.ndindex(3, 3):
        expected = difference(0.0, np.outer(np.eye(3)[a], np.eye(3)[b]))
        np.testing.assert_allclose(features.cell_grad[0, a, b], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_reduced_gradients_match_finite_differences(name):
    assert_gradients_match_finite_differences(GEOMETRIES[name], range(len(GEOMETRIES[name])))


def test_a_batch_gives_the_same_as_its_structures_alone():
    structures = list(GEOMETRIES.values())
    basis = Basis(structures, cutoff=5.0)
    alone = [sum_by_system(basis.describe([atoms])) for atoms in structures]
    for field, together in enumerate(sum_by_system(basis.describe(structures))):
        np.testing.assert_allclose(together, np.concatenate([f[field] for f in alone]), atol=1e-10)


def test_a_supercell_has_the_descriptors_of_its_unit_cells():
    unit = GEOMETRIES["unwrapped triclinic alloy"]
    features = sum_by_system(Basis([unit], cutoff=5.0).describe([unit, unit.repeat((2, 1, 3))]))
    np.testing.assert_allclose(6 * features.values[0], features.values[1], atol=1e-9)
    np.testing.assert_allclose(6 * features.cell_grad[0], features.cell_grad[1], atol=1e-9)


def test_reduce_gives_the_same_as_by_key():
    structures = list(GEOMETRIES.values())
    block = Basis(structures, cutoff=5.0).describe(structures)
    values, keys, gradients, gradient_keys = keyreduce.by_key(
        block.values,
        block.keys,
        [0],
        gradients=[block.positions_grad, block.cell_grad],
        gradient_keys=[block.positions_grad_keys, block.cell_grad_keys],
    )
    expected = [[values, keys], *map(list, zip(gradients, gradient_keys, strict=True))]
    result = torch.ops.reduce.reduce(block.values, block.keys, 0, *block[2:])
    for pair, expected_pair in zip(result, expected, strict=True):
        assert all(torch.equal(a, b) for a, b in zip(pair, expected_pair, strict=True))

    # The order that sum_by_system relies on.
    systems = [[s] for s in range(len(structures))]
    assert keys.tolist() == gradient_keys[1].tolist() == systems
    assert gradient_keys[0].tolist() == [[s, s, a] for s, a in block.keys.tolist()]


@pytest.fixture
def relative_errors(tmp_path):
    """Run the example, and return its errors as fractions of the baseline's."""

    def run(*arguments):
        plot = tmp_path / "new folder" / "parity.png"
        parities = fit.run(fit.parse_arguments([*map(str, arguments), "--plot", str(plot)]))
        assert plot.read_bytes().startswith(b"\x89PNG")
        return {parity.name: parity.error / parity.baseline_error for parity in parities}

    return run


def test_default_fit_is_accurate_on_held_out_structures(relative_errors, capsys):
    errors = relative_errors()
    assert errors.keys() == {"energy", "forces", "stress"}
    assert max(errors.values()) < 0.05
    assert "EMT" in capsys.readouterr().out


@pytest.mark.slow
def test_script_saves_its_plot_under_build(tmp_path):
    (tmp_path / "h2.xyz").write_text(xyz())
    command = [sys.executable, fit.__file__, "h2.xyz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "build" / "parity.png").is_file()


def test_bundled_structures_follow_the_seed():
    assert bundled_structures(1, copies=1) == bundled_structures(1, copies=1)
    assert bundled_structures(1, copies=1) != bundled_structures(2, copies=1)


def test_split_is_disjoint_and_trains_on_every_element():
    samples = emt_labels([Atoms(symbol) for symbol in ["H"] * 6 + ["C", "C", "N", "O"]])
    for seed in range(20):
        training, held_out = fit.split(samples, seed)
        assert len(held_out) == 2
        assert sorted(map(id, training + held_out)) == sorted(map(id, samples))
        assert {s.atoms.symbols[0] for s in training} == set("HCNO")


def xyz(comment="energy=-1.5", forces="forces", element="H", last="0 0 0.8 0 0 0.25", frames=5):
    """Return the text of a file of identical dimers."""
    columns = "species:S:1:pos:R:3" + (f":{forces}:R:3" if forces else "")
    return f"2\nProperties={columns} {comment}\nH 0 0 0 0 0 -0.25\n{element} {last}\n" * frames


def read_samples(path, *keys):
    structures = read_structures(path)
    return file_labels(structures, *label_keys(structures, *keys))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.xyz", xyz().encode("utf-8-sig")),
        ("utf16.xyz", xyz().encode("utf-16")),
        ("latin1.xyz", xyz("energy=-1.5 unit=Å").encode("latin-1")),
        ("crlf.xyz", xyz().replace("\n", "\r\n").encode()),
        ("blank-lines.xyz", (("\n" + xyz(frames=1) + " \n") * 5).encode()),
        ("run@300K.extxyz.gz", gzip.compress(xyz().encode())),
        ("ref.xyz", xyz("REF_energy=-1.5", "REF_forces").encode()),
        ("gap.xyz", xyz("Energy=-1.5 free_energy=-2", "force").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_spellings_give_the_same_labels(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    samples = read_samples(tmp_path / name)
    assert [s.energy for s in samples] == [-1.5] * 5
    assert samples[-1].forces.tolist() == [[0, 0, -0.25], [0, 0, 0.25]]


def test_blank_comment_lines_are_kept(tmp_path):
    (tmp_path / "plain.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.8\n\n" * 3)
    assert [len(atoms) for atoms in read_structures(tmp_path / "plain.xyz")] == [2, 2, 2]


def test_named_keys_win(tmp_path):
    (tmp_path / "a.xyz").write_text(xyz("energy=3 u0=-1.5", "f"))
    assert read_samples(tmp_path / "a.xyz", "u0", "f")[0].energy == -1.5


@pytest.mark.parametrize("name", ["a.xyz", "a.traj", "a.db", "virial.xyz"])
def test_labels_survive_formats_and_constraints(tmp_path, name):
    atoms = rattled(bulk("Cu", cubic=True))
    (expected,) = emt_labels([atoms])
    results = {"energy": expected.energy, "forces": expected.forces}
    if name == "virial.xyz":
        atoms.info["virial"] = -atoms.get_volume() * voigt_6_to_full_3x3_stress(expected.stress)
    else:
        results["stress"] = expected.stress
    atoms.calc = SinglePointCalculator(atoms, **results)
    if not name.endswith(".xyz"):  # ASE's XYZ writer would store the constrained forces.
        atoms.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / name, atoms)
    for sample in (*read_samples(tmp_path / name), *emt_labels([atoms])):
        assert sample.energy == pytest.approx(expected.energy)
        np.testing.assert_allclose(sample.forces, expected.forces, atol=1e-7)
        np.testing.assert_allclose(sample.stress, expected.stress, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (xyz(), [], "the file's 'energy' and 'forces'"),
        (xyz(), ["--emt"], "ASE's EMT"),
        (xyz("", forces=None), [], "ASE's EMT"),
        (xyz(element="Si"), ["--lennard-jones"], "Lennard-Jones"),
        (xyz('energy=1 Lattice="3 0 0 0 3 0 0 0 3"'), [], "no reference stress"),
        ("1\nenergy=-13.6\nH 0 0 0\n" + xyz(), [], "the file's 'energy' and 'forces'"),
    ],
    ids=["file", "forced EMT", "unlabelled", "toy", "no stress", "lone atom without forces"],
)
def test_output_names_the_labels(tmp_path, capsys, monkeypatch, text, options, said):
    monkeypatch.setattr(fit, "save_parity_plot", lambda *_: None)
    (tmp_path / "a.xyz").write_text(text)
    assert fit.main([str(tmp_path / "a.xyz"), *options]) == 0
    assert said in capsys.readouterr().out


BAD_INPUT = [
    (None, [], "no such file"),
    ("", [], "is empty"),
    ("\n \n", [], "holds no structures"),
    ("not a structure\n", [], "line 1: expected a number of atoms"),
    (xyz() + "2\n\nH 0 0 0\n", [], "ends inside the structure begun on line 21"),
    (xyz(last="0 0 x 0 0 0"), [], "ASE cannot read"),
    (xyz(frames=4), [], "at least 5 structures, got 4"),
    (xyz() + "0\n\n", [], "has no atoms"),
    (xyz("", forces=None, element="Si"), [], "EMT has no parameters for Si"),
    (xyz("energy=nan"), [], "'energy' is not finite"),
    (xyz(last="0 0 1 0 0 inf"), [], "'forces' is not finite"),
    (xyz("REF_energy=low"), [], "'REF_energy' is not numeric"),
    (xyz(last="0 0 nan 0 0 0"), [], "position or cell vector that is not finite"),
    (xyz(last="0 0 0 0 0 0"), [], "overlapping atoms: 1 and 2"),
    (xyz('energy=1 Lattice="0.8 0 0 0 4 0 0 0 0.8"'), [], "overlapping atoms"),
    (xyz('energy=1 Lattice="4 0 0 4 1e-4 0 0 0 4"'), [], "overlap their own images"),
    (xyz('energy=1 pbc="T T T"'), [], "cell vectors are missing"),
    (xyz('energy=1 lattice="4 0 0 0 4 0"'), [], "line 2: Lattice must hold nine numbers"),
    (xyz(), ["--stress-key", "sigma"], "--stress-key sigma is not a field"),
    (xyz() + xyz("", forces=None), [], "structure 6: 'energy' is missing"),
    (xyz(forces=None), [], "--forces-key, or pass --emt"),
    (xyz("pbe_energy=1", "pbe_forces"), [], "--energy-key, or pass --emt"),
    (xyz("energy=1 REF_energy=2"), [], "choose one with --energy-key"),
    (xyz(), ["--energy-key", "u0"], "found no 'u0'"),
    (xyz(), ["--forces-key", "energy"], "expected (2, 3)"),
    (xyz(), ["--emt", "--energy-key", "energy"], "exclude --emt"),
    (xyz(), ["--emt", "--lennard-jones"], "not both"),
    (xyz(), ["--cutoff", "nan"], "--cutoff"),
    (xyz(), ["--ridge", "0"], "--ridge"),
    (xyz(), ["--seed", "-1"], "--seed"),
    (xyz(), ["--plot", "a.xyz/parity.png"], "cannot save the plot"),
]


@pytest.mark.parametrize(("text", "options", "said"), BAD_INPUT, ids=[c[2] for c in BAD_INPUT])
def test_bad_input_gets_one_line(tmp_path, capsys, monkeypatch, text, options, said):
    monkeypatch.chdir(tmp_path)
    if text is not None:
        (tmp_path / "a.xyz").write_text(text)
    assert fit.main(["a.xyz", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert said in line


def test_real_ethanol_conformations(data_dir, relative_errors):
    errors = relative_errors(data_dir / "structures" / "ethanol_reduced_100.xyz")
    assert errors["forces"] < 0.35
    assert errors["energy"] < 0.8


@pytest.mark.slow
def test_real_molecular_crystals(data_dir, relative_errors):
    assert relative_errors(data_dir / "structures" / "dataset.xyz")["forces"] < 0.65


@pytest.mark.slow
def test_real_silicon_gradients(data_dir):
    atoms = read_structures(data_dir / "structures" / "silicon_bulk.xyz")[0]
    assert_gradients_match_finite_differences(atoms, moved=[0])


def test_real_silicon_has_no_labels_and_no_emt(data_dir, capsys):
    assert fit.main([str(data_dir / "structures" / "silicon_bulk.xyz")]) == 1
    message = capsys.readouterr().err
    assert "EMT has no parameters for Si" in message
    assert "pass --lennard-jones" in message


@pytest.mark.slow
def test_real_silicon_fits_with_the_option_that_the_message_names(data_dir, relative_errors):
    errors = relative_errors(data_dir / "structures" / "silicon_bulk.xyz", "--lennard-jones")
    assert errors["forces"] < 0.1


def test_lennard_jones_labels_have_their_minimum_at_the_bond_length():
    (dimer,) = lennard_jones_labels([Atoms("Si2", [(0, 0, 0), (0, 0, 2.22)])])
    assert dimer.energy == pytest.approx(-1)
    np.testing.assert_allclose(dimer.forces, 0, atol=1e-10)
