"""The module that keeps a stored plan, graph or HAG inside a model."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from ._arguments import check_types


class Buffers(torch.nn.Module):
    """Holds a list of tensors as buffers, so that `state_dict` and `Module.to` reach them.

    Calling it returns the list. `load_state_dict` takes over the shapes that were saved, because
    those of a plan or graph depend on its data. DistributedDataParallel does not broadcast these
    buffers, so each rank keeps its own.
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


def _holds_stored_object(module: torch.nn.Module) -> bool:
    """Return whether `module` is a `Buffers`, or was one before it was saved or exported.

    Such a module has lost its class. Its first buffer is still the marker with which every stored
    object starts, of the shape `[0, kind, version]`.
    """
    first = dict(module.named_buffers(recurse=False)).get("0")
    is_marker = first is not None and first.dim() == 3 and first.shape[0] == 0
    return is_marker or isinstance(module, Buffers)


def _keep_out_of_broadcasts(parent: torch.nn.Module, name: str, model: Any) -> None:
    """Tell a DistributedDataParallel that is wrapping `model` to ignore its stored objects.

    It would overwrite each rank's tensors with those of rank 0, whose shapes may even differ. It
    reads the names to ignore from the root module, which a submodule cannot reach, and a loaded
    model runs none of our Python. torch therefore calls this hook for every new submodule.
    """
    if isinstance(parent, DistributedDataParallel) and name == "module" and model is not None:
        for prefix, module in model.named_modules(remove_duplicate=False):
            if _holds_stored_object(module):
                buffers = module.named_buffers(prefix, recurse=False, remove_duplicate=False)
                parent.parameters_to_ignore.update(path for path, _ in buffers)


register_module_module_registration_hook(_keep_out_of_broadcasts)
