"""scikit-build-core, pointed at the torch that the user already has."""

from typing import Any

from keyreduce_torch import ANY_SUPPORTED, torch_to_build_against, users_torch, wheel_torches
from scikit_build_core import build as _core
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """Ask for a torch only where the user's cannot be found."""
    torch = [] if users_torch() else [ANY_SUPPORTED]
    return [*_core.get_requires_for_build_wheel(config_settings), *torch]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build against the torch that the wheel's metadata names."""
    settings = {
        **(config_settings or {}),
        "cmake.define.KEYREDUCE_TORCH_ROOT": torch_to_build_against().root,
        "cmake.define.KEYREDUCE_WHEEL_TORCHES": ";".join(wheel_torches()),
    }
    return _core.build_wheel(wheel_directory, settings, metadata_directory)
