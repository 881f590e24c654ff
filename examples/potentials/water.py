"""A periodic box of water."""

import math

import numpy as np
from ase import Atoms
from ase.build import molecule

# The volume of one molecule at 1 g/cm³, in Å³.
_VOLUME = 29.915


def water(molecules: int, seed: int = 0) -> Atoms:
    """Return randomly turned molecules on a disordered grid, at the density of the liquid."""
    random = np.random.default_rng(seed)
    side = math.ceil(molecules ** (1 / 3) - 1e-9)
    length = (molecules * _VOLUME) ** (1 / 3)
    sites = random.permutation(side**3)[:molecules]
    sites.sort()
    centres = np.stack(np.unravel_index(sites, (side,) * 3), 1) * length / side
    centres += random.normal(0, 0.1, centres.shape)
    shape = molecule("H2O").positions
    rotations, _ = np.linalg.qr(random.normal(size=(molecules, 3, 3)))
    positions = centres[:, None] + (shape - shape.mean(0)) @ rotations
    return Atoms("OH2" * molecules, positions.reshape(-1, 3), cell=[length] * 3, pbc=True)
