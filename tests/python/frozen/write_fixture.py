"""Writes a frozen potential, and its stock model's results, into a new folder of tests/fixtures.

Run it for each new version of the format, once in the environment of each package. Never change the
folder of a released version.

Usage: write_fixture.py <folder> nequip|mace
"""

import json
import sys
from pathlib import Path

import keyreduce
import numpy as np

if __name__ == "__main__":
    root = Path(__file__).parents[3]
    sys.path += [str(root / "tests/python"), str(root / "examples/potentials")]
    from support.frozen import STRUCTURES

    folder, family = Path(sys.argv[1]), sys.argv[2]
    if family == "nequip":
        from support.stock_models import results_of, stock
    else:
        from support.stock_maces import results_of, stock
    model, head = (stock("everything"), None) if family == "nequip" else (stock("MH-1"), "r2scan")
    folder.mkdir(exist_ok=True)
    keyreduce.freeze(model, dtype="float32", head=head).save(folder / f"{family}.safetensors")
    records = {}
    for name, make in STRUCTURES.items():
        atoms = make()
        given = {key: getattr(atoms, key)[:] for key in ("numbers", "positions", "cell", "pbc")}
        results = given | results_of(model, atoms, head)
        records[name] = {key: np.asarray(one).tolist() for key, one in results.items()}
    (folder / f"{family}.json").write_text(json.dumps(records) + "\n")
