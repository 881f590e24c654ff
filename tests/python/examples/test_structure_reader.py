"""How the linear potential example reads the comment line of an extended XYZ file."""

import numpy as np
import pytest
from labels import file_labels, label_keys
from structures import InputError, read_structures

pytestmark = pytest.mark.no_kernels
CELL = 'Lattice="4 0 0 1 5 0 0 0 6"'  # The volume is 120.
COLUMNS = "Properties=species:S:1:pos:R:3:forces:R:3"
VIRIAL = "[[120, 0, 0], [0, 120, 0], [0, 0, 120]]"


@pytest.fixture
def read(tmp_path):
    """Return a function that reads one frame for each comment line, and gives their samples."""

    def read(*comments, columns=COLUMNS, stress_key=None):
        frames = (f"2\n{columns} {line}\nH 0 0 0 0 0 -1\nH 0 0 0.8 0 0 1\n" for line in comments)
        (tmp_path / "a.xyz").write_text("".join(frames), encoding="utf-8")
        structures = read_structures(tmp_path / "a.xyz")
        options = [stress_key] if stress_key else []
        return file_labels(structures, *label_keys(structures), *options)

    return read


def test_letter_case_may_change_between_frames(read):
    assert [s.energy for s in read("dft_energy=1", "DFT_energy=2")] == [1, 2]


def test_two_spellings_in_one_frame_need_a_choice(read):
    with pytest.raises(InputError, match="choose one with --energy-key"):
        read("dft_energy=1 DFT_energy=2")


@pytest.mark.parametrize(
    ("labels", "stress"),
    [
        (f"energy=1 virial={VIRIAL}", [-1, -1, -1, 0, 0, 0]),
        (f"REF_energy=1 REF_virials={VIRIAL}", [-1, -1, -1, 0, 0, 0]),
        ('energy=1 REF_virials="120 0 0 0 120 0 0 0 120"', [-1, -1, -1, 0, 0, 0]),
        ('energy=1 stress="1 2 3 0 0 0"', [1, 2, 3, 0, 0, 0]),
        ("energy=1 stress=[[1, 6, 5], [6, 2, 4], [5, 4, 3]]", [1, 2, 3, 4, 5, 6]),
    ],
)
def test_each_form_of_the_stress(labels, stress, read):
    np.testing.assert_allclose(read(f"{CELL} {labels}")[0].stress, stress)


def test_a_stress_of_unknown_origin_needs_a_choice(read):
    line = f"{CELL} energy=1 pbe_virial={VIRIAL}"
    with pytest.raises(InputError, match=r"pbe_virial .* --stress-key none"):
        read(line)
    assert read(line, stress_key="pbe_virial")[0].stress[0] == pytest.approx(-1)
    assert read(line, stress_key="none")[0].stress is None
    with pytest.raises(InputError, match="--stress-key sigma is not a field"):
        read(line, stress_key="sigma")


@pytest.mark.parametrize("columns", [COLUMNS.lower(), "PROPERTIES = Species:S:1:Pos:R:3:Force:R:3"])
def test_the_columns_in_any_letter_case(columns, read):
    (sample,) = read("energy=1", columns=columns)
    assert sample.atoms.positions[1].tolist() == [0, 0, 0.8]
    assert sample.forces.tolist() == [[0, 0, -1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("comment", "periodic_in_z"),
    [
        (f'{CELL} PBC="T T F"', False),
        (f"note=cell's {CELL}", True),
        (f"config_type= {CELL}", True),
        (CELL.lower(), True),
        ("Lattice = [[4, 0, 0], [1, 5, 0], [0, 0, 6]] pbc = [T, T, F]", False),
        (f'smiles=[H]C=O name note="a \\" pbc=F" {CELL} pbc=\'t t f\' last=', False),
    ],
)
def test_no_key_is_lost(comment, periodic_in_z, read):
    atoms = read(f"energy=1 {comment}")[0].atoms
    assert atoms.cell.array.tolist() == [[4, 0, 0], [1, 5, 0], [0, 0, 6]]
    assert atoms.pbc.tolist() == [True, True, periodic_in_z]


@pytest.mark.parametrize(
    "units",
    [
        "force-unit=eV/Å",
        "energy_unit=eV force_unit=eVperAnstrom length_unit=Angstrom",
        "energy_unit=kcal/mol forces_units=kcal/mol/Ang",
    ],
)
def test_units_that_agree_are_accepted(units, read):
    assert read(f"energy=1 {units}")[0].forces[1, 2] == 1


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("force-unit=Hartree/Bohr", "force-unit=Hartree/Bohr, but energies in eV need eV/Å"),
        ("energy_unit=kcal/mol force_unit=eV/A", "need kcal/mol/Å"),
        (f'{CELL} stress="1 0 0 0 1 0 0 0 1" stress_unit=GPa', "stress_unit=GPa"),
        ("length_unit=bohr", "convert its lengths to Å"),
        (f"{CELL} pbc=T T F", "line 2: pbc must hold three flags"),
        (f'{CELL} pbc: "T T F"', "line 2: pbc must hold three flags"),
        (f'{CELL} pbc="yes yes no"', "line 2: pbc must hold three flags"),
        (f'{CELL} pbc="T T T" PBC="T T F"', "pbc has two different values"),
        (f'note="open {CELL}', "closed quotes"),
        (f"{CELL} note=a,pbc=[T,T,F]", "spaces between them"),
        ('cell="4 0 0 1 5 0 0 0 6"', "give it as Lattice"),
        ("Lattice=[[4, 0], [0, 1, 5, 0], [0, 0, 6]]", "differ in length"),
        ("energy=2", "energy has two different values"),
    ],
)
def test_what_is_not_understood_is_refused(comment, message, read):
    with pytest.raises(InputError, match=message):
        read(f"energy=1 {comment}")


def test_frames_must_share_their_unit_of_energy(read):
    with pytest.raises(InputError, match="eV and Ha"):
        read("energy=1 energy_unit=eV", "energy=1 energy_unit=Ha")
