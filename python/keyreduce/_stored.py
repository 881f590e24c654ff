"""What all stored objects share. Each is a class that keeps a list of tensors in `_tensors`.

TorchScript classes cannot inherit. A new one calls `moved` in its `to`, is decorated with
`sent_in_one_piece`, and lives in a model as `Buffers(stored.tensors())`.
"""

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ._arguments import Device, check_types

_Class = TypeVar("_Class", bound=type)
# Up to this size, the pipe between two processes is as fast as shared memory.
_MOST_BYTES_BY_PIPE = 1 << 16


def moved(function: str, tensors: list[Tensor], device: Device, non_blocking: bool) -> list[Tensor]:
    """Check the arguments of the `to` that is called `function`, and move the tensors."""
    if not torch.jit.is_scripting():
        check_types(function, {"device": device, "non_blocking": non_blocking})
    return [tensor.to(device, non_blocking=non_blocking) for tensor in tensors]


def sent_in_one_piece(kind: _Class) -> _Class:
    """Make objects of this class take at most one file descriptor on the way to another process.

    torch takes one for each tensor, so a DataLoader's batch of graphs would run out of them. Only
    `multiprocessing` is affected: `pickle`, `copy` and `torch.save` store the object as it is.
    """
    ForkingPickler.register(kind, _packed)
    return kind


class _Part(NamedTuple):
    """Where a tensor lies among the packed bytes."""

    start: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    def view_of(self, packed: Tensor) -> Tensor:
        end = self.start + torch.Size(self.shape).numel() * self.dtype.itemsize
        return packed[self.start : end].view(self.dtype).view(self.shape)


def _packed(stored: Any) -> Any:
    attributes = dict(vars(stored))
    tensors: list[Tensor] = attributes.pop("_tensors")
    if not all(tensor.is_cpu for tensor in tensors):
        return stored.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    # A tensor that stands in several places is sent once.
    distinct = {id(tensor): tensor for tensor in tensors}
    parts, size = {}, 0
    for key, tensor in distinct.items():
        parts[key] = _Part(size, tuple(tensor.shape), tensor.dtype)
        size += -(-tensor.nbytes // 8) * 8  # Every part starts at a multiple of 8 bytes.
    packed = torch.zeros(size, dtype=torch.uint8, device="cpu")
    for key, tensor in distinct.items():
        parts[key].view_of(packed).copy_(tensor)
    payload = pickle.dumps(packed) if size <= _MOST_BYTES_BY_PIPE else packed
    return _unpacked, (type(stored), attributes, payload, parts, [id(one) for one in tensors])


def _unpacked(
    kind: type,
    attributes: dict[str, Any],
    payload: Tensor | bytes,
    parts: dict[int, _Part],
    keys: list[int],
) -> Any:
    packed = pickle.loads(payload) if isinstance(payload, bytes) else payload
    # Copies free the descriptor at once, and `torch.save` refuses views of different types.
    distinct = {key: part.view_of(packed).clone() for key, part in parts.items()}
    stored: Any = object.__new__(kind)
    vars(stored).update(attributes, _tensors=[distinct[key] for key in keys])
    return stored
