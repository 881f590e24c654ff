"""How many multiply-adds a frozen potential needs, and how many the processor can do."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list
from safetensors import safe_open


def _per_edge_and_channel(coefficients: Any, has_feature_gradient: bool) -> int:
    """Count one path's operations, forward and in reverse. A lone multiplication counts as one."""
    rows, columns, _ = coefficients.shape
    used = coefficients.any(2)
    is_diagonal = rows == columns and not (used & ~np.eye(rows, dtype=bool)).any()
    products = rows if is_diagonal else rows * columns
    spline, slope = 6, 6
    forward = spline + products + (rows if columns > 1 else 1)
    # derivative_loop.hpp can sum over either index first, and takes the cheaper order.
    by_rows = products + rows + (columns > 1) * (rows + products) + has_feature_gradient * rows
    by_columns = (products + columns) * (1 + has_feature_gradient) + (columns > 1) * columns
    reverse = spline + slope + 1 + (by_rows if is_diagonal else min(by_rows, by_columns))
    return int(forward + reverse)


def multiply_adds(path: Path, atoms: Atoms) -> int:
    """Count those of the convolutions' loops over edges, and those of the linear layers."""
    with safe_open(path, "np") as file:
        description = json.loads(file.metadata()["keyreduce.potential"])
        edges = len(neighbor_list("i", atoms, file.get_tensor("cutoffs").max()))
        values, count, convolutions = description["values"], 0, 0
        for layer in description["layers"]:
            for one in layer.get("paths", ()):
                cost = _per_edge_and_channel(file.get_tensor(one["coefficients"]), convolutions > 0)
                count += edges * values[layer["input"]][one["from"]]["channels"] * cost
            convolutions += layer["kind"] == "convolution"
            for one in layer["parts"] if layer["kind"] == "linear" else ():
                block, out = values[layer["input"]][one["from"]], values[layer["output"]][one["to"]]
                # What comes before the first convolution has no reverse pass.
                size = (2 * block["degree"] + 1) * block["channels"] * out["channels"]
                count += len(atoms) * size * (2 if convolutions else 1)
    return count


@contextmanager
def peak_rate(threads: int) -> Iterator[Callable[[], float]]:
    """Give a function that measures the float32 multiply-adds per second of a bare loop."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "peak"), Path(__file__).with_name("peak.cpp")
        options = "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"
        subprocess.run([os.environ.get("CXX", "c++"), *options, source, "-o", program], check=True)
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        yield lambda: float(subprocess.check_output([program], env=environment))
