"""Finds the torch to build against, and pins the wheel to the minor versions that it serves."""

import importlib.metadata
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

OLDEST = (2, 10)
ANY_SUPPORTED = "torch>={}.{}".format(*OLDEST)
# Frozen potentials take NumPy arrays, and are written as safetensors.
_OTHERS = "numpy", "safetensors>=0.4"

_PROBE = """
import importlib.metadata, json
torch = importlib.metadata.distribution("torch")
print(json.dumps([str(torch.locate_file("torch")), torch.version]))
"""


class Torch(NamedTuple):
    """An installed torch."""

    root: str
    version: str

    @property
    def minor_version(self) -> tuple[int, ...]:
        """The first two numbers of the version."""
        return tuple(int(part) for part in self.version.split(".")[:2])


@cache
def users_torch() -> Torch | None:
    """Find the torch of the environment that pip installs into.

    pip hides that environment from a build through environment variables, which `-E` ignores.
    Front ends that build in a virtual environment of their own leave nothing to find.
    """
    probe = subprocess.run(
        [sys.executable, "-E", "-c", _PROBE], capture_output=True, text=True, check=False
    )
    return Torch(*json.loads(probe.stdout.splitlines()[-1])) if probe.returncode == 0 else None


def torch_to_build_against() -> Torch:
    """Give the user's torch, or else the one that was installed for the build."""
    torch = users_torch()
    if torch is None:
        try:
            found = importlib.metadata.distribution("torch")
        except importlib.metadata.PackageNotFoundError:
            raise SystemExit(f"keyreduce needs {ANY_SUPPORTED} to build, and found none") from None
        torch = Torch(str(found.locate_file("torch")), found.version)
    if torch.minor_version < OLDEST:
        raise SystemExit(f"keyreduce needs {ANY_SUPPORTED}, but {torch.version} is installed")
    return torch


def wheel_torches() -> list[str]:
    """Give the minor versions, such as 2.10, for which scripts/wheel is making one wheel."""
    return os.environ.get("_KEYREDUCE_WHEEL_TORCHES", "").split()


def requirement(versions: list[str]) -> str:
    """Give the requirement that admits exactly the minor versions of `versions`."""
    majors, minors = zip(*(map(int, version.split(".")[:2]) for version in versions), strict=True)
    if len(set(majors)) > 1:
        raise SystemExit(f"a wheel serves one major version of torch, got {', '.join(versions)}")
    major, first, last = majors[0], min(minors), max(minors)
    if first == last:
        return f"torch=={major}.{first}.*"
    gaps = [f",!={major}.{minor}.*" for minor in range(first, last) if minor not in minors]
    return f"torch>={major}.{first},<{major}.{last + 1}" + "".join(gaps)


class Requirement:
    """The dynamic metadata that requires the torch of this build."""

    def __init__(self) -> None:
        self._is_sdist = False

    def build_state(self, state: str) -> None:
        """Note what is being built: a source distribution fits every supported torch."""
        self._is_sdist = state == "sdist"

    def dynamic_metadata(self, *_: Mapping[str, Any]) -> dict[str, list[str]]:
        """Give the project's dependencies."""
        if self._is_sdist:
            return {"dependencies": [ANY_SUPPORTED, *_OTHERS]}
        versions = wheel_torches() or [torch_to_build_against().version]
        return {"dependencies": [requirement(versions), *_OTHERS]}

    def dynamic_wheel(self, _: Mapping[str, Any]) -> dict[str, bool]:
        """Say that a wheel's dependencies differ from the source distribution's."""
        return {"dependencies": True}
