"""Writes a frozen potential, and its stock model's results, into a new folder of tests/fixtures.

Run it for each new version of the format, in the environment that has nequip. Never change an
existing folder.

Usage: write_fixture.py <folder>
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
    from support.stock_models import results_of, stock

    folder, model = Path(sys.argv[1]), stock("everything")
    folder.mkdir()
    keyreduce.freeze(model, dtype="float32").save(folder / "nequip.safetensors")
    records = {}
    for name, make in STRUCTURES.items():
        atoms = make()
        given = {key: getattr(atoms, key)[:] for key in ("numbers", "positions", "cell", "pbc")}
        records[name] = {
            key: np.asarray(one).tolist() for key, one in (given | results_of(model, atoms)).items()
        }
    (folder / "expected.json").write_text(json.dumps(records) + "\n")
