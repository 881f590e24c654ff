"""Bad structures and damaged files give an error that names the cause."""

import numpy as np
import pytest
from keyreduce_runtime import Potential
from support.assertions import raises
from support.frozen import STORED, edited, save

pytestmark = pytest.mark.no_kernels
DATA = STORED.read_bytes()
GOOD = {"numbers": [8, 1], "positions": [[0, 0, 0], [1, 0, 0]], "cell": [4, 4, 4], "pbc": True}


@pytest.mark.parametrize(
    ("changes", "kind", "fragments"),
    [
        ({"numbers": [8, 26]}, ValueError, ["atom 1", "26", "1, 6, 8, 14"]),
        ({"numbers": [8, -1]}, ValueError, ["atom 1", "-1"]),
        ({"numbers": [8, 2**32 + 1]}, ValueError, ["numbers", "4294967297"]),
        ({"numbers": ["O", "H"]}, TypeError, ["numbers", "atomic numbers"]),
        ({"numbers": [8]}, ValueError, ["positions", "[1, 3]", "[2, 3]"]),
        ({"positions": [[0, 0, 0], [np.nan, 0, 0]]}, ValueError, ["atom 1", "finite"]),
        ({"positions": [[1e300, 0, 0], [0, 0, 0]]}, ValueError, ["atom 0", "within"]),
        ({"positions": [[1, 2, 3], [1, 2, 3]]}, ValueError, ["atoms 0 and 1", "same place"]),
        ({"positions": [[0.1, 0, 0], [4.1, 0, 8]]}, ValueError, ["atoms 0 and 1", "same place"]),
        ({"cell": None}, ValueError, ["cell is singular"]),
        ({"cell": [[4, 0, 0], [0, 4, 0], [4, 4, 0]]}, ValueError, ["singular", "vector 2"]),
        ({"cell": [4, np.inf, 4]}, ValueError, ["cell must be finite"]),
        ({"cell": [4, 4]}, ValueError, ["cell", "[3, 3] or [3]"]),
        ({"cell": [1e-4] * 3}, ValueError, ["neighbour list", "GB of memory"]),
        ({"pbc": [True, False]}, ValueError, ["pbc", "[2]"]),
    ],
)
def test_a_bad_structure_leaves_the_potential_working(changes, kind, fragments):
    potential = Potential(DATA)
    before = potential.compute(**GOOD)
    with raises(kind, "Potential", *fragments):
        potential.compute(**GOOD | changes)
    assert potential.compute(**GOOD).energy == before.energy


def test_arrays_of_any_type_and_layout():
    potential, positions = Potential(DATA), np.array([[0, 1, 0], [0, 0, 1], [0, 0, 2]])
    expected = potential.compute([8, 1, 1], positions.tolist(), np.diag([4, 5, 6]), [1, 1, 1])
    numbers = np.array([8, 0, 1, 0, 1], np.uint8)[::2]
    result = potential.compute(numbers, np.asfortranarray(positions, ">f4"), (4, 5, 6), np.True_)
    assert expected.forces.any()
    np.testing.assert_array_equal(result.forces, expected.forces)


def flipped(position):
    return DATA[:position] + bytes([DATA[position] ^ 1]) + DATA[position + 1 :]


def layer_of(description, kind):
    return next(layer for layer in description["layers"] if layer["kind"] == kind)


FILES = {
    "empty": (b"", ["not a safetensors file"]),
    "a checkpoint": (b"PK\x03\x04" + bytes(100), ["keyreduce.freeze"]),
    "other tensors": (save({"weight": np.ones(3)}), ["holds no potential"]),
    "cut in the header": (DATA[:500], ["cut short"]),
    "cut in the tensors": (DATA[:-1], ["cut short"]),
    "longer": (DATA + b"\n", ["damaged"]),
    "a bit of a weight": (flipped(len(DATA) - 1000), ["checksum"]),
    "a bit of the description": (flipped(DATA.index(b"NequIP")), ["checksum"]),
}
EDITS = {
    "newer": (lambda one, _: one.update(version=2), ["version 2", "newer keyreduce"]),
    "unknown layer": (lambda one, _: one["layers"][0].update(kind="attention"), ["'attention'"]),
    "index": (
        lambda one, _: layer_of(one, "gate").update(input=999),
        ["].input must be an integer"],
    ),
    "order": (lambda one, _: one["layers"].reverse(), ["layer 0 reads edges"]),
    "missing layer": (lambda one, _: one["layers"].pop(0), ["read before it is written"]),
    "shape": (
        lambda one, _: one.update(cutoffs="energy.scales"),
        ["cutoffs must have the shape [4, 4]"],
    ),
    "NaN": (lambda _, tensors: tensors["energy.scales"].fill(np.nan), ["energy.scales", "finite"]),
    "tolerance": (lambda one, _: one["radial"].update(tolerance=0), ["radial.tolerance must lie"]),
}


@pytest.mark.parametrize("name", [*FILES, *EDITS])
def test_a_damaged_file(name, tmp_path):
    data, fragments = FILES.get(name) or (edited(DATA, EDITS[name][0]), EDITS[name][1])
    (tmp_path / "model").write_bytes(data)
    with raises(ValueError, "Potential.load", str(tmp_path / "model"), *fragments):
        Potential.load(tmp_path / "model")


def test_forces_that_overflow_are_an_error():
    def enlarge(description, tensors):
        tensors[layer_of(description, "convolution")["network"]["matrix"]].fill(1e30)

    with raises(ValueError, "Potential", "not finite"):
        Potential(edited(DATA, enlarge)).compute(**GOOD)


@pytest.mark.parametrize("threads", [0, -1, 2**40])
def test_a_bad_number_of_threads(threads):
    with raises(ValueError, "Potential", "threads", threads):
        Potential(DATA, threads)


def test_a_radial_network_with_a_kink_cannot_be_tabulated():
    def use_relu(description, _):
        convolution = next(layer for layer in description["layers"] if "network" in layer)
        convolution["network"]["layers"][0]["activation"] = "relu"

    potential = Potential(edited(DATA, use_relu))
    with pytest.raises(ValueError, match=r"radial networks .* must be smooth"):
        potential.compute([8, 1], [[0, 0, 0], [1, 0, 0]])


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("old")
    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", fill_the_disk)
        with pytest.raises(OSError, match=r"No space.*model"):
            Potential(DATA).save(tmp_path / "model")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"model": "old"}
    (tmp_path / "model").chmod(0o600)
    Potential(DATA).save(str(tmp_path / "model"))
    assert (tmp_path / "model").read_bytes() == DATA
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
