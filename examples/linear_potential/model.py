"""A linear model of the energy, on descriptors that keyreduce sums over each system."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import keyreduce
import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress
from descriptors import Array, Basis, Descriptors
from labels import Sample

# Per-atom gradients are large, so they are computed for about this many atoms at a time.
BATCH_ATOMS = 100
# Energies get this weight, in 1/Å, because a structure has one energy and many force components.
ENERGY_WEIGHT = 10.0


class Features(NamedTuple):
    """Descriptors summed over each system, with the gradients of those sums."""

    values: Array  # [systems, features]
    positions_grad: Array  # [atoms, 3, features], sorted by system and then by atom
    cell_grad: Array  # [systems, 3, 3, features]


def sum_by_system(block: Descriptors) -> Features:
    """Reduce per-atom descriptors and both of their gradients in one call."""
    values, _, gradients, _ = keyreduce.by_key(
        block.values,
        block.keys,
        columns=[0],
        op="sum",
        gradients=[block.positions_grad, block.cell_grad],
        gradient_keys=[block.positions_grad_keys, block.cell_grad_keys],
    )
    # The output is sorted by key and every atom, even an isolated one, has a gradient row. So the
    # rows line up with the structures and their atoms, and the returned keys are not needed.
    return Features(values.numpy(), gradients[0].numpy(), gradients[1].numpy())


@dataclass(frozen=True)
class Baseline:
    """A model with one energy for each element. It predicts zero forces and zero stress."""

    elements: list[int]
    energies: Array

    @classmethod
    def fit(cls, samples: Sequence[Sample], elements: list[int]) -> "Baseline":
        """Fit the energies per atom by least squares."""
        fractions = [[np.mean(s.atoms.numbers == z) for z in elements] for s in samples]
        energies = [s.energy / len(s.atoms) for s in samples]
        return cls(elements, np.linalg.lstsq(np.array(fractions), energies, rcond=None)[0])

    def energy(self, atoms: Atoms) -> float:
        """Return the energy of a structure."""
        return float(self.energies[np.searchsorted(self.elements, atoms.numbers)].sum())


@dataclass(frozen=True)
class LinearModel:
    """The energy is the baseline's plus `weights` times the summed descriptors."""

    basis: Basis
    baseline: Baseline
    weights: Array

    @classmethod
    def fit(cls, samples: Sequence[Sample], basis: Basis, ridge: float) -> "LinearModel":
        """Fit energies per atom and forces by ridge regression. Stresses are not fitted."""
        # Total energies can be millions of times their variation; only the variation is fitted.
        baseline = Baseline.fit(samples, basis.elements)
        gram, moment = np.zeros((basis.size, basis.size)), np.zeros(basis.size)
        for batch in _batches(samples):
            features = sum_by_system(basis.describe([s.atoms for s in batch]))
            weight = ENERGY_WEIGHT / np.sqrt([len(s.atoms) for s in batch])
            energies = [s.energy - baseline.energy(s.atoms) for s in batch]
            # energy = features · weights, so force = -(d features / d position) · weights.
            design = np.vstack(
                [
                    weight[:, None] * features.values,
                    -features.positions_grad.reshape(-1, basis.size),
                ]
            )
            target = np.concatenate([weight * energies, *(s.forces.ravel() for s in batch)])
            gram += design.T @ design
            moment += design.T @ target
        penalty = ridge * np.mean(np.diag(gram)) * np.eye(basis.size)
        return cls(basis, baseline, np.linalg.solve(gram + penalty, moment))

    def predict(self, samples: Sequence[Sample]) -> Iterator[Sample]:
        """Yield the samples' structures with predicted labels."""
        for batch in _batches(samples):
            structures = [s.atoms for s in batch]
            features = sum_by_system(self.basis.describe(structures))
            ends = np.cumsum([len(atoms) for atoms in structures])
            forces = np.split(-features.positions_grad @ self.weights, ends[:-1])
            for system, atoms in enumerate(structures):
                energy = self.baseline.energy(atoms) + features.values[system] @ self.weights
                stress = None
                if atoms.pbc.all():
                    strain_gradient = features.cell_grad[system] @ self.weights
                    stress = full_3x3_to_voigt_6_stress(strain_gradient) / atoms.get_volume()
                yield Sample(atoms, float(energy), forces[system], stress)


def _batches(samples: Sequence[Sample]) -> Iterator[Sequence[Sample]]:
    start = size = 0
    for end, sample in enumerate(samples, 1):
        size += len(sample.atoms)
        if size >= BATCH_ATOMS or end == len(samples):
            yield samples[start:end]
            start, size = end, 0
