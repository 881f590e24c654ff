"""Deterministic reductions of tensor rows by key, with their stored gradient blocks.

Built on them are message passing on graphs, equivariant kernels, and `accelerate`, which speeds up
the interatomic potentials SevenNet, NequIP and MACE.

Importing the package loads the compiled library and registers `torch.ops.reduce`.
"""

from importlib import import_module as _import_module
from types import ModuleType as _Module

from keyreduce_runtime import Potential

from . import (
    _arguments,
    _fake_kernels,
    _library,
    _vmap_rules,
    distributed,
    equivariant,
    hag,
    scatter,
)
from ._block import Block, Gradient
from ._buffers import Buffers
from ._build_info import BuildInfo, build_info
from ._export import export_with_gradients
from ._graph import Schedule, SparseGraph
from ._message_passing import edge_softmax, generalized_rspmm, gsddmm, gspmm, rspmm
from ._plan import Plan
from ._potential_module import PotentialModule
from ._reductions import by_index, by_key, by_offsets
from ._torchscript import enable_torchscript
from .equivariant import _transforms as _equivariant_transforms
from .potentials._accelerate import accelerate, restore
from .potentials.freezing import freeze

__all__ = [
    "Block",
    "Buffers",
    "BuildInfo",
    "Gradient",
    "Plan",
    "Potential",
    "PotentialModule",
    "Schedule",
    "SparseGraph",
    "accelerate",
    "build_info",
    "by_index",
    "by_key",
    "by_offsets",
    "cmake_prefix_path",
    "distributed",
    "edge_softmax",
    "enable_torchscript",
    "equivariant",
    "export_with_gradients",
    "freeze",
    "generalized_rspmm",
    "gsddmm",
    "gspmm",
    "hag",
    "library_path",
    "restore",
    "rspmm",
    "scatter",
]
__version__: str = _library.BUILD["version"]

library_path: str = _library.LIBRARY_PATH
"""The shared library, which registers the operators in any process that loads it."""

cmake_prefix_path: str = _library.CMAKE_PREFIX_PATH
"""What `CMAKE_PREFIX_PATH` needs for `find_package(keyreduce)`."""


def __getattr__(name: str) -> _Module:
    # The adapters need optional dependencies, so they are imported on first use.
    if name in ("metatensor", "pyg"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_fake_kernels.register()
_vmap_rules.register()
_equivariant_transforms.register()
_arguments.read_annotations(_import_module(__name__))
