"""Finds and loads the compiled library."""

import json
from pathlib import Path
from typing import Any

import torch

_FOLDER = Path(__file__).parent / "lib"
_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir <the keyreduce source>"


def _read_build() -> dict[str, Any]:
    try:
        build: dict[str, Any] = json.loads((_FOLDER / "build.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"keyreduce has no compiled library in {_FOLDER}. If this is the source tree, run "
            "`pip install .` at its root and import the installed package."
        ) from None
    return build


BUILD = _read_build()
LIBRARY_PATH = str(_FOLDER / BUILD["library"])
CMAKE_PREFIX_PATH = str(_FOLDER.parent)


def load() -> None:
    """Register the operators, unless the library was built for another torch."""
    built, found = BUILD["torch"], str(torch.__version__)
    # torch's C++ interface changes with every minor version.
    if built.split(".")[:2] != found.split(".")[:2]:
        raise ImportError(
            f"keyreduce was built against torch {built}, but torch {found} is installed. "
            f"Rebuild it with: {_REBUILD}"
        )
    try:
        torch.ops.load_library(LIBRARY_PATH)
    except OSError as error:
        raise ImportError(
            f"keyreduce was built against torch {built} and does not load under torch {found} "
            f"({error.__cause__ or error}). Rebuild it with: {_REBUILD}"
        ) from error
    # Long work in the library calls this operator now and then. Python handles pending signals
    # whenever it enters a function, so an empty kernel is enough for Ctrl-C to stop that work.
    torch.library.impl("reduce::_check_signals", "CPU", lambda _: None)
