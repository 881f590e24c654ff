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

# Each pair of elements has this many Chebyshev polynomials.
RADIAL = 12
# An atom has a density for each decay rate d: density = Σ exp(-d (r / bond - 1)) (1 - r / cutoff)².
# The sum runs over its neighbours, and `bond` is the sum of the two covalent radii.
DECAYS = np.array([1.5, 3.0, 5.0])
# Each density gives an embedding function for each power p: (1 + density)^p - 1. Adding 1 to the
# density keeps the function differentiable for an isolated atom.
POWERS = np.array([0.5, 1.5])
EMBEDDING = len(DECAYS) * len(POWERS)


class Descriptors(NamedTuple):
    """A block and its two gradient blocks, in the layout that keyreduce takes.

    Attributes:
        values: `[rows, features]`, with one row for each atom.
        keys: The (system, atom) of each row.
        positions_grad: `[gradient rows, 3, features]`. Each gradient row is the derivative of one
            row of `values` with respect to the position of one atom.
        positions_grad_keys: The (row, system, atom) of each gradient row. Gradient rows with equal
            keys add up.
        cell_grad: `[rows, 3, 3, features]`. Entry `[a, b]` is the derivative with respect to e
            under the strain x[b] += e * x[a].
        cell_grad_keys: The row of `values` that each row of `cell_grad` belongs to.
    """

    values: torch.Tensor
    keys: torch.Tensor
    positions_grad: torch.Tensor
    positions_grad_keys: torch.Tensor
    cell_grad: torch.Tensor
    cell_grad_keys: torch.Tensor


class Basis:
    """Assigns descriptor columns to each element and each pair of elements in some structures."""

    def __init__(self, structures: Sequence[Atoms], cutoff: float) -> None:
        self.cutoff = cutoff
        compositions = {tuple(np.unique(atoms.numbers)) for atoms in structures}
        self.elements = sorted({z for elements in compositions for z in elements})
        pairs = sorted({p for c in compositions for p in combinations_with_replacement(c, 2)})

        # These tables are indexed by atomic number, and give the first column of each group.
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

        radial, radial_derivatives = _radial(r, self.cutoff)
        pair_columns = self._pair_column[numbers[i], numbers[j], None] + np.arange(RADIAL)
        np.add.at(values, (i[:, None], pair_columns), radial)

        embedding, embedding_derivatives = _embedding(r, i, j, numbers, self.cutoff)
        embedding_columns = self._element_column[numbers, None] + 1 + np.arange(EMBEDDING)
        values[rows[:, None], embedding_columns] = embedding

        # Row i depends on the geometry only through the distances r = |v| to its neighbours, where
        # v = x[j] - x[i]. So dD/dv = (dD/dr) v / r, which is zero outside the pair's `columns`.
        columns = np.hstack([pair_columns, embedding_columns[i]])
        derivatives = np.hstack([radial_derivatives, embedding_derivatives])
        vector_gradients = (
            derivatives[:, :, None] * (vectors / r)[:, None, :]
        )  # [pairs, columns, 3]

        # Each pair gets a gradient row for its neighbour, dD/dx[j] = dD/dv. Then each atom gets a
        # row for its own position, dD/dx[i] = -Σ dD/dv. Periodic images of one neighbour repeat a
        # key, and the reduction adds those rows. The terms of an atom's own images cancel there.
        positions_grad = np.zeros((len(i) + len(rows), 3, self.size))
        positions_grad[np.arange(len(i))[:, None], :, columns] = vector_gradients
        np.add.at(
            positions_grad.transpose(0, 2, 1), (len(i) + i[:, None], columns), -vector_gradients
        )
        moved = np.concatenate([j, rows])
        positions_grad_keys = np.column_stack([np.concatenate([i, rows]), keys[moved]])

        # A strain changes each v by v[b] += e * v[a], so dD/de[a, b] = Σ v[a] dD/dv[b].
        cell_grad = np.zeros((len(rows), 3, 3, self.size))
        strain_gradients = vectors[:, None, :, None] * vector_gradients[:, :, None, :]
        np.add.at(cell_grad.transpose(0, 3, 1, 2), (i[:, None], columns), strain_gradients)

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


def _apply_cutoff(f: Array, derivative: Array, r: Array, cutoff: float) -> tuple[Array, Array]:
    """Return f (1 - r / cutoff)², which reaches zero smoothly, and its derivative in r."""
    gap = 1.0 - r / cutoff
    return f * gap**2, derivative * gap**2 - 2.0 * f * gap / cutoff


def _radial(r: Array, cutoff: float) -> tuple[Array, Array]:
    """Return each pair's radial functions and their derivatives with respect to r."""
    x = 2.0 * r[:, 0] / cutoff - 1.0
    derivatives = chebyshev.chebvander(x, RADIAL - 2) @ chebyshev.chebder(np.eye(RADIAL))
    polynomials = np.asarray(chebyshev.chebvander(x, RADIAL - 1), dtype=np.float64)
    return _apply_cutoff(polynomials, derivatives * 2.0 / cutoff, r, cutoff)


def _embedding(
    r: Array, i: NDArray[np.int64], j: NDArray[np.int64], numbers: NDArray[np.int64], cutoff: float
) -> tuple[Array, Array]:
    """Return each atom's embedding functions, and their derivatives in each pair's distance."""
    bond = (covalent_radii[numbers[i]] + covalent_radii[numbers[j]])[:, None]
    decay = np.exp(-DECAYS * (r / bond - 1.0))
    terms, term_derivatives = _apply_cutoff(decay, -DECAYS / bond * decay, r, cutoff)
    density = np.zeros((len(numbers), len(DECAYS)))
    np.add.at(density, i, terms)
    base = 1.0 + density[:, :, None]
    derivatives = (POWERS * base ** (POWERS - 1.0))[i] * term_derivatives[:, :, None]
    return (base**POWERS - 1.0).reshape(-1, EMBEDDING), derivatives.reshape(-1, EMBEDDING)
