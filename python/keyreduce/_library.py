"""Finds the compiled library. Importing this module loads it."""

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


def _minor(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


def _choose_library(libraries: dict[str, str]) -> tuple[str, str]:
    """Return the version and the path of the library that was built for this torch.

    torch's C++ interface changes with every minor version. A build from source has one library,
    and a released wheel has several.
    """
    found = str(torch.__version__)
    for built, file in libraries.items():
        if _minor(built) == _minor(found):
            return built, str(_FOLDER / file)
    newest = "torch=={}.{}.*".format(*max(map(_minor, libraries)))
    raise ImportError(
        f"keyreduce was built against torch {', '.join(libraries)}, but torch {found} is "
        "installed. Do one of these:\n"
        f"- Rebuild it for this torch: {_REBUILD}\n"
        "- Install a wheel of keyreduce that supports this torch.\n"
        f"- Change torch: pip install '{newest}'"
    )


BUILD = _read_build()
_BUILT_AGAINST, LIBRARY_PATH = _choose_library(BUILD["libraries"])
CMAKE_PREFIX_PATH = str(_FOLDER.parent)


def _load() -> None:
    """Register the operators."""
    try:
        torch.ops.load_library(LIBRARY_PATH)
    except OSError as error:
        raise ImportError(
            f"keyreduce was built against torch {_BUILT_AGAINST} and does not load under torch "
            f"{torch.__version__} ({error.__cause__ or error}). Rebuild it with: {_REBUILD}"
        ) from error
    # Long work in the library calls this operator now and then. Python handles pending signals
    # whenever it enters a function, so an empty kernel is enough for Ctrl-C to stop that work.
    torch.library.impl("reduce::_check_signals", "CPU", lambda _: None)


_load()
