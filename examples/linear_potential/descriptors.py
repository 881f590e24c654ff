"""Per-atom descriptors with analytic position and strain gradients.

An atom's row has three kinds of column:

- a 1 for its element;
- for each pair of elements, sums over neighbours of Chebyshev polynomials of the distance;
- for its element, functions of neighbour densities, as in the embedded atom model.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch
from ase import Atoms
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

Array = NDArray[np.float64]

RADIAL = 12  # Chebyshev polynomials for each pair of elements
DECAYS = np.array([1.5, 3.0, 5.0])  # of the densities, per covalent bond length
POWERS = np.array([0.5, 1.5])  # of 1 + density; the 1 keeps an isolated atom differentiable
EMBEDDING = len(DECAYS) * len(POWERS)


class Descriptors(NamedTuple):
    """A block and its two gradient blocks, in the layout that keyreduce takes."""

    values: torch.Tensor  # [rows, features]
    keys: torch.Tensor  # (system, atom)
    positions_grad: torch.Tensor  # [gradient rows, 3, features]
    positions_grad_keys: torch.Tensor  # (row, system, atom); rows with equal keys add up
    cell_grad: torch.Tensor  # [rows, 3, 3, features]; [a, b] is for the strain x[b] += e * x[a]
    cell_grad_keys: torch.Tensor  # (row,)


class Basis:
    """The descriptor columns for the elements, and pairs of elements, of some structures."""

    def __init__(self, structures: Sequence[Atoms], cutoff: float) -> None:
        self.cutoff = cutoff
        compositions = {tuple(np.unique(atoms.numbers)) for atoms in structures}
        self.elements = sorted({z for elements in compositions for z in elements})
        pairs = sorted({p for c in compositions for p in combinations_with_replacement(c, 2)})

        # The first column of each group, by atomic number.
        self.size = 0
        self._element_column = np.zeros(len(covalent_radii), dtype=np.int64)
        self._pair_column = np.zeros((len(covalent_radii),) * 2, dtype=np.int64)
        for z in self.elements:
            self._element_column[z] = self.size
            self.size += 1 + EMBEDDING
        for a, b in pairs:
            self._pair_column[a, b] = self._pair_column[b, a] = self.size
            self.size += RADIAL

    def describe(self, structures: Sequence[Atoms]) -> Descriptors:
        """Describe every atom. The structures may use only this basis's pairs of elements."""
        keys = np.array([(s, a) for s, atoms in enumerate(structures) for a in range(len(atoms))])
        numbers = np.concatenate([atoms.numbers for atoms in structures])
        rows = np.arange(len(keys))
        i, j, vectors = _neighbours(structures, self.cutoff)
        r = np.linalg.norm(vectors, axis=1, keepdims=True)

        values = np.zeros((len(rows), self.size))
        values[rows, self._element_column[numbers]] = 1.0

        radial, radial_slopes = _radial(r, self.cutoff)
        pair_columns = self._pair_column[numbers[i], numbers[j], None] + np.arange(RADIAL)
        np.add.at(values, (i[:, None], pair_columns), radial)

        embedding, embedding_slopes = _embedding(r, i, j, numbers, self.cutoff)
        embedding_columns = self._element_column[numbers, None] + 1 + np.arange(EMBEDDING)
        values[rows[:, None], embedding_columns] = embedding

        # Row i depends on the geometry only through its distances, so both gradients follow from
        # these derivatives by r, which are zero outside `columns`.
        columns = np.hstack([pair_columns, embedding_columns[i]])
        slopes = np.hstack([radial_slopes, embedding_slopes])
        by_vector = slopes[:, :, None] * (vectors / r)[:, None, :]  # [pairs, columns, 3]

        # One gradient row for moving each neighbour, then one for moving each centre. Periodic
        # images repeat a key, and the reduction merges them; an atom's own images cancel there.
        positions_grad = np.zeros((len(i) + len(rows), 3, self.size))
        positions_grad[np.arange(len(i))[:, None], :, columns] = by_vector
        np.add.at(positions_grad.transpose(0, 2, 1), (len(i) + i[:, None], columns), -by_vector)
        moved = np.concatenate([j, rows])
        positions_grad_keys = np.column_stack([np.concatenate([i, rows]), keys[moved]])

        cell_grad = np.zeros((len(rows), 3, 3, self.size))
        by_strain = vectors[:, None, :, None] * by_vector[:, :, None, :]
        np.add.at(cell_grad.transpose(0, 3, 1, 2), (i[:, None], columns), by_strain)

        arrays = (values, keys, positions_grad, positions_grad_keys, cell_grad, rows[:, None])
        return Descriptors(*map(torch.from_numpy, arrays))


def _neighbours(
    structures: Sequence[Atoms], cutoff: float
) -> tuple[NDArray[np.int64], NDArray[np.int64], Array]:
    """Return each pair's centre row, neighbour row and vector, periodic images included."""
    centres, neighbours, vectors = [], [], []
    start = 0
    for atoms in structures:
        i, j, vector = neighbor_list("ijD", atoms, cutoff)
        centres.append(start + i)
        neighbours.append(start + j)
        vectors.append(vector)
        start += len(atoms)
    return np.concatenate(centres), np.concatenate(neighbours), np.concatenate(vectors)


def _fade(f: Array, slope: Array, r: Array, cutoff: float) -> tuple[Array, Array]:
    """Take a function of r and its derivative smoothly to zero at the cutoff."""
    gap = 1.0 - r / cutoff
    return f * gap**2, slope * gap**2 - 2.0 * f * gap / cutoff


def _radial(r: Array, cutoff: float) -> tuple[Array, Array]:
    """Return each pair's radial functions and their derivatives by r."""
    x = 2.0 * r[:, 0] / cutoff - 1.0
    slopes = chebyshev.chebvander(x, RADIAL - 2) @ chebyshev.chebder(np.eye(RADIAL))
    polynomials = np.asarray(chebyshev.chebvander(x, RADIAL - 1), dtype=np.float64)
    return _fade(polynomials, slopes * 2.0 / cutoff, r, cutoff)


def _embedding(
    r: Array, i: NDArray[np.int64], j: NDArray[np.int64], numbers: NDArray[np.int64], cutoff: float
) -> tuple[Array, Array]:
    """Return each atom's embedding functions, and their derivatives by each of its pairs' r."""
    bond = (covalent_radii[numbers[i]] + covalent_radii[numbers[j]])[:, None]
    decay = np.exp(-DECAYS * (r / bond - 1.0))
    terms, term_slopes = _fade(decay, -DECAYS / bond * decay, r, cutoff)
    density = np.zeros((len(numbers), len(DECAYS)))
    np.add.at(density, i, terms)
    base = 1.0 + density[:, :, None]
    slopes = (POWERS * base ** (POWERS - 1.0))[i] * term_slopes[:, :, None]
    return (base**POWERS - 1.0).reshape(-1, EMBEDDING), slopes.reshape(-1, EMBEDDING)
