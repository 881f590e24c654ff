"""Runs the potentials that `keyreduce.freeze` made. It needs NumPy, and never imports torch."""

from pathlib import Path as _Path

from ._potential import Potential, Result

__all__ = ["Potential", "Result", "cmake_prefix_path"]

cmake_prefix_path: str = str(_Path(__file__).parents[1] / "keyreduce")
"""What `CMAKE_PREFIX_PATH` needs for `find_package(keyreduce COMPONENTS runtime)`."""

# Pickles name a class or a function by its module, and must not name a private one.
Potential.__module__ = Potential.calculator.__module__ = Result.__module__ = __name__
