"""The dynamics example's reader of extended XYZ files, which builds without torch."""

import os

import pytest
from ase.data import chemical_symbols
from support.paths import ROOT
from support.processes import run

pytestmark = pytest.mark.no_kernels
EXAMPLE = ROOT / "examples/dynamics"
PRINTER = r"""
#include <iostream>
#include "xyz.hpp"
int main(int, char** arguments) try {
    const Structure s = read_xyz(arguments[1]);
    for (const Vector& row : s.cell) std::cout << row[0] << ' ' << row[1] << ' ' << row[2] << '\n';
    for (std::size_t i = 0; i < s.symbols.size(); ++i) {
        const Vector& p = s.positions[i];
        std::cout << s.symbols[i] << ' ' << p[0] << ' ' << p[1] << ' ' << p[2] << '\n';
    }
} catch (const std::exception& error) {
    std::cout << error.what();
    return 1;
}
"""
CELL = 'Lattice="4 0 0 1 5 0 0 0 6"'
ROWS = "4 0 0\n1 5 0\n0 0 6\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Return a function that gives what the reader makes of a text, or the reader's error."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / "main.cpp").write_text(PRINTER)
    sources = folder / "main.cpp", EXAMPLE / "xyz.cpp", EXAMPLE / "comment_line.cpp"
    run(os.environ.get("CXX", "c++"), "-std=c++20", "-I", EXAMPLE, *sources, "-o", folder / "read")

    def read(text, succeeds=True):
        (folder / "in.xyz").write_bytes(text.encode())
        return run(folder / "read", folder / "in.xyz", succeeds=succeeds)

    return read


@pytest.mark.parametrize(
    ("comment", "atom"),
    [
        (f"{CELL} Properties = species:S:1:vel:R:3:pos:R:3", "Cu 7 8 9 1 2 3"),
        (f"{CELL} Properties=Z:I:1:pos:R:3", "29 1 2 3"),
        (f"{CELL} Properties=Z:I:1:species:S:1:pos:R:3", "29 Cu 1 2 3"),
        (f"{CELL} properties=id:I:1:Species:S:1:Pos:R:3", "1 CU 1 2 3"),
        ("Lattice=[[4, 0, 0], [1, 5, 0], [0, 0, 6]] pbc=[T, T, T]", "Cu 1 2 3"),
        ("lattice = {4 0 0 1 5 0 0 0 6} PBC='True true 1'", "Cu 1 2 3"),
        (f"note=cell's config_type= {CELL} pbc=T", "Cu 1 2 3"),
        (f'note="not \\" pbc=F" {CELL} smiles=[H]C=O length_unit=Angstrom', "Cu 1 2 3 0.5"),
    ],
)
def test_each_spelling_gives_the_same_structure(comment, atom, read):
    assert read(f"1\n{comment}\n{atom}\n") == ROWS + "Cu 1 2 3\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
def test_blank_lines_and_later_frames_are_skipped(newline, read):
    text = f"\ufeff\n1\n{CELL}\n\nCu\t1 2 3\n\n1\n{CELL}\nAu 0 0 0\n"
    assert read(text.replace("\n", newline)) == ROWS + "Cu 1 2 3\n"


def test_atomic_numbers_agree_with_ase(read):
    atoms = "".join(f"{z} 0 0 0\n" for z in range(1, 119))
    assert read(f"118\n{CELL}\n{atoms}").split()[9::4] == chemical_symbols[1:119]


@pytest.mark.parametrize(
    "pbc",
    [
        *("pbc=[T, T, F]", 'pbc = "T T F"', "pbc='T T F'", 'PBC="T T F"', "pbc=T T F"),
        *('pbc="T T"', 'pbc="yes yes no"', "pbc=", 'pbc: "T T F"'),
    ],
)
def test_a_cell_that_may_not_be_periodic_is_refused(pbc, read):
    message = read(f"1\n{CELL} {pbc}\nCu 1 2 3\n", succeeds=False)
    assert "line 2: expected a cell that is periodic in all directions" in message


@pytest.mark.parametrize(
    ("comment", "atoms", "message"),
    [
        (CELL, "Cu 1 2 3\nCu 0 0 0", "line 4: expected the end of the frame"),
        (f'{CELL} note="open pbc=F', "Cu 1 2 3", "a closing quote"),
        (f"{CELL} note=[open pbc=F", "Cu 1 2 3", "a closing bracket"),
        (f'{CELL},pbc="T T F"', "Cu 1 2 3", "a space after"),
        (f"{CELL} note=a,pbc=[T,T,F]", "Cu 1 2 3", "spaces between the pairs"),
        (f'{CELL} pbc="T T T" PBC="T T F"', "Cu 1 2 3", "only one value for pbc"),
        ('Lattice="4 0 0 1 5 0 0 0 6 7"', "Cu 1 2 3", "nine numbers"),
        ("Lattice=[[4, 0], [0, 1, 5, 0], [0, 0, 6]]", "Cu 1 2 3", "three in each row"),
        (f"{CELL} length-unit=bohr", "Cu 1 2 3", "lengths in Å, got 'bohr'"),
        (f"{CELL} Props=species:S:1:vel:R:3:pos:R:3", "Cu 7 8 9 1 2 3", "in place of props"),
        (f"{CELL} Properties=species:S:1:vel:R:3", "Cu 1 2 3", "Properties with pos:R:3"),
        (f"{CELL} Properties=species:S:1:pos:R:3", "Cu 0 1 2 3", "the 4 fields"),
        (f"{CELL} Properties=species:S:1:pos:R:3:Z:I:1", "Cu 1 2 3 79", "a Z that agrees"),
    ],
)
def test_what_is_not_understood_is_refused(comment, atoms, message, read):
    assert message in read(f"1\n{comment}\n{atoms}\n", succeeds=False)
