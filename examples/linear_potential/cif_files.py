"""CIF files, in which several elements may share a site, or a site may be partly empty.

ASE silently gives such a site to one element. It also reads the symbol CU as carbon.
"""

import io
import re
import warnings
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.geometry import get_distances
from ase.io.cif import CIFBlock, parse_cif

ORDER_IT = "a simulation needs one whole atom at each site, so build an ordered supercell"


def is_partial(occupancy: Any) -> bool:
    """Return whether a site's occupancy is known, and differs from 1 by more than its rounding."""
    return not isinstance(occupancy, str) and abs(occupancy - 1) > 0.005


def read_cif(text: str) -> list[Atoms]:
    """Return the structure of each block that has one, or raise ValueError."""
    blocks = (_with_symbols(block) for block in parse_cif(io.StringIO(text)))
    return [_ordered(block) for block in blocks if block.has_structure()]


def _with_symbols(block: CIFBlock) -> CIFBlock:
    """Return the block with each site's element in its usual spelling."""
    tags: dict[str, Any] = dict(block)
    if "_atom_site_type_symbol" in tags:
        tags["_atom_site_type_symbol"] = list(map(_symbol_in, tags["_atom_site_type_symbol"]))
    elif "_atom_site_label" in tags:
        for label in tags["_atom_site_label"]:
            if label[:2].isupper() and label[0] in atomic_numbers and _symbol_in(label) != label[0]:
                raise ValueError(
                    f"the site {label} could be {label[0]} or {_symbol_in(label)}; "
                    "add the column _atom_site_type_symbol"
                )
        tags["_atom_site_type_symbol"] = list(map(_symbol_in, tags["_atom_site_label"]))
    return CIFBlock(block.name, tags)


def _symbol_in(label: str) -> str:
    """Return the element with which a label such as Fe3+, CU1 or OW begins."""
    letters = re.search("[A-Za-z]{1,2}", label)
    if letters is None:
        return label
    symbol = letters[0].capitalize()
    if symbol not in atomic_numbers and symbol[0] not in (*atomic_numbers, "D"):
        raise ValueError(f"the site {label} names no element")
    return symbol if symbol in atomic_numbers else symbol[0]


def _ordered(block: CIFBlock) -> Atoms:
    sites = block.get_unsymmetrized_structure()
    labels = block.get("_atom_site_label") or sites.get_chemical_symbols()
    for site, occupancy in enumerate(block.get("_atom_site_occupancy") or []):
        if is_partial(occupancy):
            raise ValueError(f"the site {labels[site]} has the occupancy {occupancy:g}; {ORDER_IT}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "scaled_positions .* are equivalent")
        atoms: Atoms = block.get_atoms(fractional_occupancies=False)
    # Of the sites that coincide, perhaps through a symmetry, ASE has kept the first.
    kept = atoms.arrays.get("spacegroup_kinds", np.arange(len(sites)))
    for site in np.setdiff1d(np.arange(len(sites)), kept):
        distances = get_distances(sites.positions[site], atoms.positions, atoms.cell, True)[1]
        other = kept[distances.argmin()]
        if sites.numbers[site] != sites.numbers[other]:
            raise ValueError(f"the sites {labels[other]} and {labels[site]} coincide; {ORDER_IT}")
    return atoms
