"""Deterministic reductions of tensor rows by key, with their stored gradient blocks.

Importing the package loads the compiled library and registers `torch.ops.reduce`.
"""

from . import _fake_kernels, _library, _vmap_rules
from ._buffers import Buffers
from ._build_info import BuildInfo, build_info
from ._plan import Plan
from ._reductions import by_index, by_key, by_offsets

__all__ = ["Buffers", "BuildInfo", "Plan", "build_info", "by_index", "by_key", "by_offsets"]
__version__: str = _library.BUILD["version"]

_library.load()
_fake_kernels.register()
_vmap_rules.register()
