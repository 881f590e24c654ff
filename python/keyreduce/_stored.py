"""What the classes of stored objects share. Each keeps a list of tensors in `_tensors`.

TorchScript classes cannot inherit, so a new class takes these parts one by one:

- It is decorated with `sent_in_one_piece`.
- Its `to` calls `moved`.
- Its body says `cpu = to_cpu` and `cuda = to_cuda`.

A model keeps such an object as `Buffers(stored.tensors())`.
"""

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from ._arguments import Device, check_types

_Class = TypeVar("_Class", bound=type)
_Self = TypeVar("_Self")
# Up to this size, the pipe between two processes is as fast as shared memory.
_MOST_BYTES_BY_PIPE = 1 << 16


def moved(function: str, tensors: list[Tensor], device: Device, non_blocking: bool) -> list[Tensor]:
    """Check the arguments of a `to` method, whose name is `function`, and move the tensors."""
    if not torch.jit.is_scripting():
        check_types(function, {"device": device, "non_blocking": non_blocking})
    return [tensor.to(device, non_blocking=non_blocking) for tensor in tensors]


# PyG's `Data.cpu()` and `Data.cuda()` call these methods, and silently skip an object without them.
# TorchScript compiles only the methods that a class holds under the function's own name. It leaves
# these two alone because they are held as `cpu` and `cuda`.


def to_cpu(self: _Self) -> _Self:
    """Return the same object on the CPU. Python only: TorchScript has `to`."""
    return cast("_Self", cast("Any", self).to(torch.device("cpu")))


def to_cuda(self: _Self, device: Device | int | None = None, non_blocking: bool = False) -> _Self:
    """Return the same object on a GPU, by default the current one.

    The arguments are as for `Tensor.cuda`. Python only: TorchScript has `to`.
    """
    function = f"{type(self).__name__}.cuda"
    if not isinstance(device, torch.device | str | int | None):
        got = type(device).__name__
        raise TypeError(f"keyreduce.{function}: device must be a device, got {got}")
    if isinstance(device, int):
        device = f"cuda:{device}"
    target = torch.device("cuda" if device is None else device)
    if target.type != "cuda":
        raise ValueError(f"keyreduce.{function}: device must be a CUDA device, got {target}")
    return cast("_Self", cast("Any", self).to(target, non_blocking=non_blocking))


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
    """Pickle a stored object for another process, with all its tensors in one array of bytes."""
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
    """Rebuild the object that `_packed` took apart."""
    packed = pickle.loads(payload) if isinstance(payload, bytes) else payload
    # The parts are copied, which frees the file descriptor at once. Views would also trouble
    # `torch.save`, which refuses views of different types into one storage.
    distinct = {key: part.view_of(packed).clone() for key, part in parts.items()}
    stored: Any = object.__new__(kind)
    vars(stored).update(attributes, _tensors=[distinct[key] for key in keys])
    return stored
