"""The examples read LAMMPS's files and CIFs as they were meant, or say what is missing."""

import gzip

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from structures import InputError, read_structures

pytestmark = pytest.mark.no_kernels
POSITIONS = [[1, 1, 1], [1.96, 1, 1], [0.76, 1.93, 1]]
CELL = [[6, 0, 0], [0.5, 7, 0], [0, -0.25, 8]]
MASSES = "Masses\n\n1 15.9994\n2 1.008\n"
# The columns between an atom's id and its position, for oxygen and for hydrogen.
STYLES = {
    "atomic": ("1", "2"),
    "charge": ("1 -0.82", "2 0.41"),
    "full": ("7 1 -0.82", "7 2 0.41"),
    "molecular": ("7 1", "7 2"),
}


def data_file(columns=STYLES["atomic"], heading="Atoms", masses=MASSES, flags="", title="Water"):
    rows = [
        f"{atom + 1} {columns[atom > 0]} {' '.join(map(str, POSITIONS[atom]))}{flags}\n"
        for atom in (2, 0, 1)
    ]
    return (
        f"{title}\n\n3 atoms\n2 atom types  # O and H\n2 bonds\n1 bond types\n\n"
        "-1 5 xlo xhi\n0.0 7.0 ylo yhi\n0 8e0 zlo zhi\n0.5 0 -0.25 xy xz yz\n\n"
        f"{masses}\nPair Coeffs # lj/cut\n\n1 0.155 3.17\n2 0 0\n\n"
        f"{heading}\n\n{''.join(rows)}\nVelocities\n\n1 0 0 0\n2 0 0 0\n3 0 0 0\n\n"
        "Bonds\n\n1 1 1 2\n2 1 1 3\n"
    )


def dump(names="type", columns=("1", "2")):
    rows = [f"{i + 1} {columns[i > 0]} {' '.join(map(str, POSITIONS[i]))}\n" for i in (2, 0, 1)]
    return (
        "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n3\nITEM: BOX BOUNDS xy xz yz pp pp pp\n"
        f"0 6.5 0.5\n-0.25 7 0\n0 8 -0.25\nITEM: ATOMS id {names} x y z\n{''.join(rows)}"
    )


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.data", *options, **keywords):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_structures(tmp_path / name, *options, **keywords)[0]

    return read


def assert_is_the_water(atoms):
    assert list(atoms.symbols) == ["O", "H", "H"]
    np.testing.assert_allclose(atoms.positions, POSITIONS)
    np.testing.assert_allclose(atoms.cell, CELL)
    assert atoms.pbc.all()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("comment", ["", " # {}", "  # {}/kk", " # id and so on"])
@pytest.mark.parametrize("flags", ["", " 0 -1 2", " # a remark"])
def test_each_atom_style(style, comment, flags, read):
    assert_is_the_water(
        read(data_file(STYLES[style], f"Atoms{comment}".format(style), flags=flags))
    )


@pytest.mark.parametrize("name", ["a.data", "a.lmp", "data.a", "water", "data.xyz", "a.data.gz"])
def test_a_data_file_under_any_name(name, read):
    text = data_file(title="# 3 atoms of H₂O").replace("\n", "\r\n").encode("utf-8-sig")
    assert_is_the_water(read(gzip.compress(text) if name.endswith(".gz") else text, name))


@pytest.mark.parametrize(
    ("text", "elements"),
    [
        (data_file(masses=""), ["O", "H"]),
        (data_file(masses="Masses\n\n1 1.0\n2 1.0\n"), ["o,h"]),
        (data_file(masses="Masses\n\n1 1.0 # O\n2 2.014 # H\n"), []),
        (data_file(masses="Masses\n\n1 16.00 # OW\n2 1.0079 # HW\n"), []),
        (data_file(("O", "H"), masses="Atom Type Labels\n\n1 O\n2 H\n"), []),
        (data_file(masses="Atom Type Labels\n\n1 ow\n2 hw\n\nMasses\n\now 16\nhw 1.01\n"), []),
        (data_file(("1 0", "2 0")), []),
        (dump(), ["O", "H"]),
        (dump("type element", ("1 O", "2 H")), []),
        (dump("type element", ("1 C", "2 C")), ["O", "H"]),
        (dump("element", ("O", "H")), []),
        (dump("type mass", ("1 15.999", "2 1.008")).replace("\n", "\r\n"), []),
    ],
    ids=range(12),
)
def test_where_the_elements_come_from(text, elements, read):
    assert_is_the_water(read(text, "water", elements=elements))


def test_the_masses_of_a_data_file_are_kept(read):
    heavy = data_file(masses="Masses\n\n1 16 # O\n2 2.014 # H\n")
    assert read(heavy).get_masses().tolist() == [16, 2.014, 2.014]


@pytest.mark.parametrize("style", ["atomic", "charge", "full"])
def test_a_data_file_that_ase_wrote(style, tmp_path):
    crystal = bulk("GaAs", "zincblende", 5.65).repeat(2)
    crystal.rattle(0.1)
    ase.io.write(tmp_path / "a.lmp", crystal, "lammps-data", masses=True, atom_style=style)
    (atoms,) = read_structures(tmp_path / "a.lmp")
    assert list(atoms.symbols) == list(crystal.symbols)
    np.testing.assert_allclose(*(one.get_all_distances(mic=True) for one in (atoms, crystal)))


def test_the_types_in_an_xyz_file_from_lammps(read):
    text = "2\nAtoms. Timestep: 0\n1 0 0 0\n2 0 0 1.1\n"
    assert list(read(text, "a.xyz", elements=["C", "O"]).symbols) == ["C", "O"]
    with pytest.raises(InputError, match=r"type 1 names no element.*--elements"):
        read(text, "a.xyz")


def test_a_dump_has_forces_but_no_energy(read):
    atoms = read(dump("element fx fy fz", ("O 0 0 2", "H 0 0 -1")))
    assert list(atoms.calc.results) == ["forces"]


@pytest.mark.parametrize(
    ("text", "elements", "message"),
    [
        (dump(), [], "type 1 names no element.*--elements O H"),
        (dump(), ["O"], "type 2, but --elements lists 1"),
        (dump(), ["O", "Hx"], "chemical symbols, got Hx"),
        (dump("type element", ("1 C", "2 C")), [], "called C.*--elements"),
        (dump("type mass", ("1 1", "2 1")), [], "the mass 1, .*--elements"),
        (dump().replace(" pp pp pp", ""), ["O", "H"], "three boundaries"),
        ("ITEM: UNITS\nlj\n" + dump(), ["O", "H"], "units lj"),
        (data_file(masses=""), [], "type 1 names no element.*--elements"),
        (data_file(masses="Masses\n\n1 14.027\n2 1.008\n"), [], "the mass 14.027"),
        (data_file(masses="Masses\n\n1 16 # Os\n2 1.008\n"), [], "called Os.*the mass of O"),
        (data_file(masses="Masses\n\n1 16\n2 0\n"), [], "line 16: .*positive mass"),
        (data_file(("1 1", "1 2")), [], "two styles.*Atoms # charge"),
        (data_file(("1", "3")), [], "line 27: expected an atom of a known type"),
        (data_file(heading="Atoms # full"), [], "in the style full"),
        (data_file(heading="Atoms # sphere"), [], "atom style must be"),
        (data_file().replace("3 atoms", "4 atoms"), [], "says 4 atoms, but .* has 3"),
        (data_file().replace("1.96", "1,96"), [], "line 27: expected numbers"),
        (data_file().replace("0 8e0 zlo zhi", ""), [], "zlo zhi"),
        (data_file(title="LAMMPS data file via write_data, units = si"), [], "units si"),
    ],
    ids=range(19),
)
def test_what_a_lammps_file_leaves_open_is_refused(text, elements, message, read):
    with pytest.raises(InputError, match=message):
        read(text, elements=elements)


def test_the_format_can_be_named(read):
    text = "Copper\n1.0\n3 0 0\n0 3 0\n0 0 3\nCu\n1\nDirect\n0 0 0\n"
    assert read(text, "start.txt", "VASP").symbols[0] == "Cu"
    for name in ("start.txt", "start.data"):
        with pytest.raises(InputError, match="--format"):
            read(text, name)
    with pytest.raises(InputError, match="--format poscar is unknown"):
        read(text, "start.txt", "poscar")
    with pytest.raises(InputError, match="--elements is for files with numbered atom types"):
        read(text, "POSCAR", elements=["Au"])


def cif(*sites, columns=("label", "type_symbol", "fract_x", "fract_y", "fract_z", "occupancy")):
    cell = [f"_cell_length_{axis} 3.9(1)" for axis in "abc"]
    cell += [f"_cell_angle_{angle} 90" for angle in ("alpha", "beta", "gamma")]
    names = [f"_atom_site_{column}" for column in columns]
    symmetry = "_symmetry_space_group_name_H-M 'P m -3 m'"
    return "\n".join(["data_alloy", *cell, symmetry, "loop_", *names, *sites, ""])


LABELS_ONLY = {"columns": ("label", "fract_x", "fract_y", "fract_z")}


@pytest.mark.parametrize(
    "text",
    [
        cif("Au1 Au 0 0 0 1.0", "Cu1 Cu 0 0.5 0.5 1.000(3)"),
        cif("AU1 AU 0 0 0 .", "CU1 CU2+ 0 0.5 0.5 ?"),
        cif("Au1 au 0 0 0 1", "Cu1 cu 0 0.5 0.5 1", "Cu2 cu 0.5 0 0.5 1"),
        "\ufeff" + cif("AU1 0 0 0", "Cu1 0 0.5 0.5", **LABELS_ONLY).replace("\n", "\r\n"),
    ],
    ids=["clean", "capitals", "a site twice", "labels only"],
)
def test_an_ordered_cif(text, read):
    atoms = read(text, "a.cif")
    assert list(atoms.symbols) == ["Au", "Cu", "Cu", "Cu"]
    np.testing.assert_allclose(atoms.get_distances(0, [1, 2, 3]), 3.9 / 2**0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cif("Cu1 Cu 0 0 0 0.5", "Au1 Au 0 0 0 0.5"), "site Cu1 has the occupancy 0.5"),
        (cif("Au1 Au 0 0 0 1", "Cu1 Cu 0 0.5 0.5 0.87(2)"), "site Cu1 has the occupancy 0.87"),
        (cif("Cu1 0 0.5 0.5", "Au1 0.5 0 0.5", **LABELS_ONLY), "sites Cu1 and Au1 coincide"),
        (cif("CO1 0 0 0", **LABELS_ONLY), "CO1 could be C or Co"),
    ],
    ids=["shared", "vacancies", "shared by symmetry", "ambiguous label"],
)
def test_a_cif_that_is_not_one_structure(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text, "a.cif")


def test_partial_sites_in_other_formats(tmp_path):
    (tmp_path / "a.cif").write_text(cif("Cu1 Cu 0 0 0 0.5", "Au1 Au 0 0 0 0.5"))
    atoms = ase.io.read(tmp_path / "a.cif")
    for name in ("a.xyz", "a.traj"):
        atoms.write(tmp_path / name)
        with pytest.raises(InputError, match=r"0.5 Cu and 0.5 Au at site 1"):
            read_structures(tmp_path / name)
    atoms.new_array("occupancy", np.array([0.5]))
    atoms.write(tmp_path / "a.pdb")
    with pytest.raises(InputError, match=r"occupancy 0.5 at atom 1"):
        read_structures(tmp_path / "a.pdb")
