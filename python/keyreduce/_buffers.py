"""The module that keeps a stored plan, graph or HAG inside a model."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._arguments import check_types

# The Python modules from which DistributedDataParallel lists the buffers that it broadcasts.
_BROADCASTERS = ("torch.nn.parallel.distributed", "torch.distributed.utils")
_LISTING_METHODS = ("named_modules", "_named_members", "named_buffers")


def _is_listed_for_broadcast() -> bool:
    """Tell whether the caller of `named_modules`, through any parents, is about to broadcast."""
    if torch.compiler.is_compiling() or not (dist.is_available() and dist.is_initialized()):
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name in _LISTING_METHODS:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") in _BROADCASTERS


class Buffers(torch.nn.Module):
    """Holds a list of tensors as buffers, so that `state_dict` and `Module.to` reach them.

    Calling it returns the list. `load_state_dict` takes over the shapes that were saved, because
    those of a plan or graph depend on its data. DistributedDataParallel does not broadcast these
    buffers, so each rank keeps its own, unless the module came from a TorchScript file.
    """

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        check_types("Buffers", {"tensors": tensors})
        for position, tensor in enumerate(tensors):
            # torch leaves a tensor out of `named_buffers` when it meets the same object again.
            self.register_buffer(str(position), tensor.detach())

    def forward(self) -> list[Tensor]:
        """Return the tensors, in their order."""
        if not torch.jit.is_scripting():
            return list(self._buffers.values())  # type: ignore[arg-type]
        tensors: list[Tensor] = []
        for _, tensor in self.named_buffers():
            tensors.append(tensor)
        return tensors

    @torch.jit.unused  # Scripting copies such a method to the scripted module.
    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, torch.nn.Module]]:
        """List this module as usual, but not to DistributedDataParallel.

        DistributedDataParallel would overwrite each rank's tensors with those of rank 0, whose
        shapes may even differ. It can be told to ignore buffers, but only through the root module,
        which a submodule cannot reach.
        """
        if not _is_listed_for_broadcast():
            yield from torch.nn.Module.named_modules(self, *args, **kwargs)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        saved: list[Tensor] = []
        while isinstance(tensor := state_dict.get(f"{prefix}{len(saved)}"), Tensor):
            saved.append(tensor)
        # A shorter list stays an error: it cannot be told from a file that lost its end.
        if len(saved) >= len(self._buffers):
            held = self.forward()
            for position, tensor in enumerate(saved):
                # Load into new memory, since the old may still belong to a plan or graph.
                device = held[0].device if held else tensor.device
                self.register_buffer(str(position), torch.empty_like(tensor, device=device))
        else:
            for name, tensor in list(self.named_buffers()):
                self.register_buffer(name, tensor.clone())
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
