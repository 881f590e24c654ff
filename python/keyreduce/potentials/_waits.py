"""Checks of values that lie on a device.

The host must wait for a GPU to learn the outcome of such a check. So a layer joins its checks, and
reads them together. A CUDA graph can neither wait nor take another path, so there they become
assertions on the device, as they do in a trace.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module

from .._tracing import is_traced

_KEPT: WeakKeyDictionary[Module, dict[int, Any]] = WeakKeyDictionary()


def is_captured(tensor: Tensor) -> bool:
    """Return whether the work on `tensor` is being captured in a CUDA graph."""
    return not (tensor.is_cpu or is_traced(tensor)) and torch.cuda.is_current_stream_capturing()


def keep_for_replays(owner: Module, constants: Any) -> None:
    """Keep `constants` as long as their `owner`, since a CUDA graph holds only their addresses."""
    _KEPT.setdefault(owner, {})[id(constants)] = constants
