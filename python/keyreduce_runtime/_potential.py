"""A frozen potential, on NumPy arrays."""

import ctypes
import operator
import os
import shutil
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Call, Properties, interpreter, library

_NAME = "keyreduce.Potential"
_MOST_THREADS = 4096


class Result(NamedTuple):
    """What a potential computes, in float64, with ASE's units and signs.

    Attributes:
        energy: The sum of `energies`.
        energies: `[atoms]`.
        forces: `[atoms, 3]`.
        stress: `[6]`, as xx, yy, zz, yz, xz and xy. It is zero if the cell has no volume.
        virials: `[atoms, 3, 3]`, whose sum is `-volume * stress`. `virials[j, a, b]` is
            `-Σ_i d[a] · ∂energy/∂d[b]`, over the vectors d from the atoms i to their neighbour j.
    """

    energy: float
    energies: NDArray[np.float64]
    forces: NDArray[np.float64]
    stress: NDArray[np.float64]
    virials: NDArray[np.float64]


def _array(name: str, given: ArrayLike, kinds: str, meaning: str) -> NDArray[Any]:
    """Return `given` as an array, whose type must be of one of NumPy's `kinds`."""
    array = np.asarray(given)
    if array.size > 0 and array.dtype.kind not in kinds:
        raise TypeError(f"{_NAME}.compute: {name} must hold {meaning}, got {array.dtype}")
    return array


def _fail_on_shape(name: str, expected: str, array: NDArray[Any]) -> None:
    got = list(array.shape)
    raise ValueError(f"{_NAME}.compute: {name} must have the shape {expected}, got {got}")


def _numbers_of(given: ArrayLike) -> NDArray[np.int32]:
    numbers = _array("numbers", given, "iu", "atomic numbers")
    if numbers.ndim != 1:
        _fail_on_shape("numbers", "[atoms]", numbers)
    narrow = np.ascontiguousarray(numbers, np.int32)
    if (narrow != numbers).any():
        bad = numbers[narrow != numbers][0]
        raise ValueError(f"{_NAME}.compute: numbers must hold atomic numbers, got {bad}")
    return narrow


def _cell_of(given: ArrayLike | None) -> list[float]:
    cell = np.zeros(3) if given is None else _array("cell", given, "fiu", "real numbers")
    if cell.shape not in ((3,), (3, 3)):
        _fail_on_shape("cell", "[3, 3] or [3]", cell)
    return (np.diag(cell) if cell.ndim == 1 else cell).ravel().tolist()


def _pbc_of(given: ArrayLike) -> list[bool]:
    pbc = _array("pbc", given, "biu", "booleans").astype(bool)
    if pbc.shape not in ((), (3,)):
        _fail_on_shape("pbc", "[] or [3]", pbc)
    return [bool(pbc)] * 3 if pbc.ndim == 0 else list(pbc.tolist())


class Potential:
    """An interatomic potential that `keyreduce.freeze` made. It runs on the CPU, without torch.

    Its results have the same bits on every run and for any number of threads. Several Python
    threads may use it at once, and it can be pickled.

    Args:
        data: The contents of a file that `save` wrote.
        threads: How many threads a call uses. By default `OMP_NUM_THREADS`, or else all cores.

    Attributes:
        cutoff: The largest distance at which two atoms are neighbours.
        elements: The atomic numbers that it knows, in ascending order.
        dtype: The NumPy type of its arithmetic. Energies and forces are summed in float64.
        origin: A line that describes the model that was frozen.
    """

    def __init__(self, data: bytes, threads: int | None = None) -> None:
        if not isinstance(data, bytes):
            raise TypeError(
                f"{_NAME}: data must be bytes, got {type(data).__name__}. `load` opens a file"
            )
        if threads is not None and not 1 <= operator.index(threads) <= _MOST_THREADS:
            raise ValueError(f"{_NAME}: threads must be from 1 to {_MOST_THREADS}, got {threads}")
        self._threads = threads
        self._properties = found = Properties()
        self._handle = library().keyreduce_potential_new(
            interpreter(), data, len(data), threads or 0, found
        )
        # At exit, another thread may still be computing.
        weakref.finalize(self, library().keyreduce_potential_delete, self._handle).atexit = False
        self.cutoff: float = found.cutoff
        self.elements: tuple[int, ...] = tuple(found.elements[: found.element_count])
        self.dtype: np.dtype[Any] = np.dtype("float64" if found.is_float64 else "float32")
        self.origin: str = found.origin.decode()

    @classmethod
    def load(cls, path: str | os.PathLike[str], threads: int | None = None) -> "Potential":
        """Read a file that `save` wrote. It holds no code, so opening it runs none."""
        data = Path(path).read_bytes()
        try:
            return cls(data, threads)
        except ValueError as error:
            cause = str(error).removeprefix(f"{_NAME}: ")
            raise ValueError(f"{_NAME}.load: {path}: {cause}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. If that fails, an existing file stays whole."""
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise ValueError(f"{_NAME}.save: path must name an ordinary file, got {path}")
        partial = target.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                file.write(self._data())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except OSError as error:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            partial.unlink(missing_ok=True)

    def compute(
        self,
        numbers: ArrayLike,
        positions: ArrayLike,
        cell: ArrayLike | None = None,
        pbc: ArrayLike = False,
    ) -> Result:
        """Return the energy of a structure, and its derivatives.

        The call releases the GIL, and Ctrl-C stops it. Its neighbour list serves the next call too,
        unless the atoms have moved too far.

        Args:
            numbers: The atomic numbers, `[atoms]`.
            positions: `[atoms, 3]`. Atoms may lie outside the cell.
            cell: Its vectors as the rows of a `[3, 3]` array, or three lengths.
            pbc: Whether the structure is periodic, for all of those vectors or for each.

        Raises:
            ValueError: For an unknown element, a position that is not finite, two atoms at one
                place, a singular periodic cell, or a system that is too large for the memory.
        """
        elements = _numbers_of(numbers)
        atoms = len(elements)
        places = _array("positions", positions, "fiu", "real numbers")
        if places.shape != (atoms, 3) and (atoms > 0 or places.size > 0):
            _fail_on_shape("positions", f"[atoms, 3] = [{atoms}, 3]", places)
        places = np.ascontiguousarray(places, np.float64)
        energies, forces, virials = np.empty(atoms), np.empty((atoms, 3)), np.empty((atoms, 3, 3))
        call = Call(
            atoms=atoms,
            numbers=elements.ctypes.data,
            positions=places.ctypes.data,
            cell=tuple(_cell_of(cell)),
            pbc=tuple(_pbc_of(pbc)),
            handles_signals=threading.current_thread() is threading.main_thread(),
            energies=energies.ctypes.data,
            forces=forces.ctypes.data,
            virials=virials.ctypes.data,
        )
        library().keyreduce_potential_compute(interpreter(), self._handle, call)
        return Result(call.energy, energies, forces, np.array(call.stress[:]), virials)

    def calculator(self) -> Any:
        """Return an ASE calculator.

        It gives `energy`, `free_energy`, `energies`, `forces`, `stress` and `stresses`.
        """
        from ._calculator import PotentialCalculator

        return PotentialCalculator(self)

    def _data(self) -> bytes:
        contents = ctypes.c_char * self._properties.size
        return bytes(contents.from_address(self._properties.bytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data(), self._threads)

    def __deepcopy__(self, memo: Any) -> "Potential":
        # It never changes, so the frames of a trajectory can share it.
        return self

    def __repr__(self) -> str:
        count = len(self.elements)
        elements = f"elements {list(self.elements)}" if count <= 8 else f"{count} elements"
        return f"<Potential of {self.origin}: {elements}, cutoff {self.cutoff:g}, {self.dtype}>"
