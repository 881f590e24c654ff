"""Runs torch_scatter for suites.py."""

import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness.measure import Reducer, seconds_of
from harness.serving import serve

from scatter.calls import Load, reducer

PACKAGE = importlib.import_module("torch_scatter")
LOADS: list[Load] = []


def load(file: str) -> None:
    """Replace the workload."""
    LOADS[:] = [Load(*map(torch.from_numpy, np.load(file).values()))]


def _reducer(call: str) -> Reducer:
    name, backward, calls = json.loads(call)
    return reducer(PACKAGE, name, LOADS[0], backward, calls)


def save(call: str, file: str) -> None:
    """Store the results of a call."""
    np.savez(file, *(one.detach().numpy() for one in _reducer(call)()))


REQUESTS: dict[str, Callable[..., Any]] = {
    "versions": lambda: {"torch_scatter": PACKAGE.__version__, "torch": torch.__version__},
    "load": load,
    "save": save,
    "seconds": lambda call: seconds_of(_reducer(call)),
}

if __name__ == "__main__":
    serve(REQUESTS)
