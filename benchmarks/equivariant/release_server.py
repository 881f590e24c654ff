"""Runs a step with radial tables for whole_models.py, with an earlier release of keyreduce."""

import importlib
import sys
import warnings
from contextlib import redirect_stdout

import keyreduce
import torch
from harness.measure import Call, seconds_of
from harness.serving import serve

STEPS: list[Call] = []


def load(name: str, scale: float, seed: int) -> None:
    """Build the model and its input."""
    # The model packages print, and the standard output carries the answers.
    with redirect_stdout(sys.stderr):
        torch.manual_seed(seed)
        STEPS[:] = [
            importlib.import_module("equivariant.whole_models").step_with_tables(name, scale)
        ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(
        {
            "versions": lambda: {"keyreduce": keyreduce.__version__},
            "load": load,
            "seconds": lambda _: seconds_of(STEPS[0]),
        }
    )
