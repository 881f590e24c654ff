"""A fault on any rank stops all of them, with one message that names its cause."""

import re
import shutil

import pytest
from ase import Atoms
from support.frozen import STORED, edited, stored
from support.lammps import (
    LMP,
    MPIRUN,
    Simulation,
    assert_matches_evaluator,
    error_of,
    launch,
    simulate,
    write_input,
)
from support.processes import run
from water import water

slow = pytest.mark.slow


def far_apart(last):
    """The first of four ranks gets a molecule, the third the atoms `last`, and the others none."""
    positions = [[5, 5, 5], [6, 5, 5], [50, 5, 5], [51, 5, 5]]
    return Atoms("OH" + last, positions, cell=[80, 12, 12], pbc=True)


@slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("units metal", "units real", "needs `units metal`, got `units real`"),
        ("units metal", "units metal\nnewton off", "needs `newton on`"),
        ('" O H', '" O Hx', "does not know the element 'Hx'. It knows H C O Si"),
        ('" O H', '" O N', "does not know the element 'N'"),
        ('" O H', '" 8 1', "does not know the element '8'"),
        ('" O H', '" O', "an element for each of the 2 atom types, got 1"),
        ('" O H', '" O H H', "an element for each of the 2 atom types, got 3"),
        ('" O H', '" O NULL', "NULL needs `pair_style hybrid`"),
        ("pair_coeff * *", "pair_coeff 1 1", "must start with * *"),
        ("pair_coeff", "#", "pair coeffs are not set"),
        ("pair_style keyreduce", "pair_style keyreduce model", "it takes no arguments"),
        (str(STORED), "absent", "cannot open the file absent"),
        (str(STORED), ".", "the file cannot be read"),
        (str(STORED), "structure.data", "structure.data: "),
        ("run 0", f'run 0\npair_coeff * * "{STORED}" O H\nrun 1 pre no', "cannot have `pre no`"),
    ],
)
def test_a_bad_script(old, new, message, tmp_path):
    assert message in error_of(tmp_path, water(4), STORED, ranks=2, edits={old: new})


@slow
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"x" * 9])
def test_a_damaged_file(damage, tmp_path):
    (tmp_path / "model").write_bytes(damage(STORED.read_bytes()))
    assert "model: the file is damaged" in error_of(tmp_path, water(4), "model", ranks=2)


@slow
def test_a_file_that_only_one_rank_lacks(tmp_path):
    write_input(tmp_path, water(4), "model")
    shutil.copy(STORED, tmp_path / "model")
    (tmp_path / "other").mkdir()
    shutil.copy(tmp_path / "structure.data", tmp_path / "other")
    rank = "-np", 1, LMP, "-in", "in.test"
    output = run(*MPIRUN, *rank, ":", "-wdir", "other", *rank, cwd=tmp_path, succeeds=False)
    assert "ERROR: pair_style keyreduce: cannot open the file model" in output


def test_atoms_at_one_place_on_one_rank_are_named_by_their_ids(tmp_path):
    """That rank fails before the first exchange, for which its neighbours are waiting."""
    error = error_of(tmp_path, far_apart("OH"), STORED, "set atom 4 x 50\nrun 0", ranks=4)
    assert re.search("atoms (3 and 4|4 and 3) are at the same place", error)


@slow
def test_forces_that_are_not_finite_on_one_rank(tmp_path):
    def overflow_for_carbon(description, tensors):
        tensors[description["layers"][0]["rows"]][description["elements"].index(6)] = 3e38

    (tmp_path / "model").write_bytes(edited(STORED.read_bytes(), overflow_for_carbon))
    error = error_of(tmp_path, far_apart("CH"), "model", ranks=4)
    assert re.search("the force of atom [34] is not finite", error)


@slow
def test_bonds_that_hide_neighbours(tmp_path):
    error = error_of(tmp_path, far_apart("OH"), STORED, ranks=4, bond=(3, 4))
    assert re.search("special_bonds hides the bonded neighbours of atom [34] ", error)


@slow
def test_a_template_whose_bonds_hide_neighbours(tmp_path):
    sections = "Coords\n\n1 0 0 0\n2 1 0 0", "Types\n\n1 1\n2 2", "Bonds\n\n1 1 1 2"
    sections += "Special Bond Counts\n\n1 1 0 0\n2 1 0 0", "Special Bonds\n\n1 2\n2 1"
    (tmp_path / "oh.mol").write_text("\n\n".join(["# OH", "2 atoms\n1 bonds", *sections]) + "\n")
    edits = {
        "atom_style atomic": "molecule oh oh.mol\natom_style template oh",
        "read_data structure.data": "region box block 0 9 0 9 0 9\ncreate_box 2 box bond/types 1\n"
        "create_atoms 0 single 4 4 4 mol oh 1\nmass * 1\nbond_style zero\nbond_coeff *",
    }
    assert "special_bonds hides" in error_of(tmp_path, water(1), STORED, edits=edits)
    commands = "special_bonds lj/coul 1 1 1\nrun 0"
    frame = simulate(tmp_path, water(1), STORED, commands, edits=edits).frame()
    assert_matches_evaluator(frame, stored())


@slow
@pytest.mark.parametrize(
    "rule",
    ["exclude type 1 2", "exclude group some some", "exclude molecule/intra some", "include some"],
)
def test_a_rule_that_hides_neighbours(rule, tmp_path):
    commands = f"special_bonds lj/coul 1 1 1\ngroup some id 1 2 3\nneigh_modify {rule}\nrun 0"
    edits = {"sort 1 2.0": "first some"}
    error = error_of(tmp_path, water(4), STORED, commands, ranks=2, bond=(1, 2), edits=edits)
    assert "`neigh_modify exclude` or `include` hides neighbours" in error


@slow
def test_a_rule_for_the_atoms_of_another_style_is_allowed(tmp_path):
    pair = "pair_style hybrid keyreduce zero 3\npair_coeff * * keyreduce {file} O NULL\n"
    pair += "pair_coeff * 2 zero"
    rules = "group h type 2\nneigh_modify exclude type 1 2 exclude group h all\n"
    first, second = (
        simulate(tmp_path, water(4), STORED, f"{own}run 0", pair=pair).frame().energy
        for own in ("", rules)
    )
    assert first == second != 0


@slow
def test_a_list_of_atoms_that_are_gone(tmp_path):
    commands = (
        "neigh_modify delay 9\nrun 1\ngroup most id > 3\ndelete_atoms group most\nrun 1 pre no"
    )
    assert "the atoms have changed" in error_of(tmp_path, water(8), STORED, commands)


@slow
def test_names_as_users_write_them(tmp_path):
    path = tmp_path / "my $model #1.safetensors"
    shutil.copy(STORED, path)
    atoms = water(4)
    atoms.symbols[0] = "Si"
    frame = simulate(tmp_path, atoms, path, edits={'" Si O H': '" SI o H'}).frame()
    assert_matches_evaluator(frame, stored())


@slow
def test_the_file_is_also_sought_in_the_folder_of_potentials(tmp_path):
    elements = write_input(tmp_path, water(4), STORED.name)
    folder = {"LAMMPS_POTENTIALS": str(STORED.parent)}
    output = launch("-in", "in.test", cwd=tmp_path, environment=folder)
    assert_matches_evaluator(Simulation(tmp_path, output, elements, True).frame(), stored())
