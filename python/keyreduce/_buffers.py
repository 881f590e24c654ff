"""The module that keeps a stored plan, graph or HAG inside a model."""

from typing import Any

import torch
from torch import Tensor

from ._arguments import check_types


class Buffers(torch.nn.Module):
    """Holds a list of tensors as buffers, so that `state_dict` and `Module.to` reach them.

    Calling it returns the list. `load_state_dict` takes over the shapes that were saved, because
    those of a plan or graph depend on its data.
    """

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        check_types("Buffers", {"tensors": tensors})
        for position, tensor in enumerate(tensors):
            # torch leaves a tensor out of `named_buffers` when it meets the same object again.
            self.register_buffer(str(position), tensor.detach())

    def forward(self) -> list[Tensor]:
        """Give the tensors, in their order."""
        tensors: list[Tensor] = []
        for _, tensor in self.named_buffers():
            tensors.append(tensor)
        return tensors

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
                # New memory, since the old may still belong to the plan that it came from.
                device = held[0].device if held else tensor.device
                self.register_buffer(str(position), torch.empty_like(tensor, device=device))
        else:
            for name, tensor in list(self.named_buffers()):
                self.register_buffer(name, tensor.clone())
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
