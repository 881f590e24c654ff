"""Collects the values and layers of a potential, and writes its file.

docs/architecture-frozen.md defines the format, and spmm/potential/ reads it.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

FORMAT_VERSION = 1
_MAX_COMPONENTS = 9


def refuse(cause: str) -> NoReturn:
    """Raise the error of a model that cannot be frozen."""
    raise ValueError(f"keyreduce.freeze: {cause}")


def columns_of(irreps: Iterable[Any]) -> list[Tensor]:
    """Return the columns `[channels, components]` of each block of an `e3nn.o3.Irreps`."""
    blocks, start = [], 0
    for channels, irrep in irreps:
        blocks.append(torch.arange(start, start + channels * irrep.dim).view(channels, irrep.dim))
        start += channels * irrep.dim
    return blocks


def scalar_columns(channels: int) -> list[Tensor]:
    """Return the columns of a row that is one block of scalars."""
    return [torch.arange(channels).unsqueeze(1)]


class Value(NamedTuple):
    """Features with one row per atom.

    Each block says which columns of the model's own tensor it holds, as `[channels, components]`.
    The evaluator can thus order and cut its blocks differently from the model.
    """

    number: int
    blocks: list[Tensor]

    @property
    def width(self) -> int:
        """The number of columns of the model's tensor."""
        return sum(block.numel() for block in self.blocks)


class Exact(NamedTuple):
    """Marks a tensor that stays float64 in a float32 potential."""

    tensor: Tensor


class Program:
    """A potential while it is being read. Every tensor with a row per element follows `elements`.

    Args:
        elements: Atomic numbers, in ascending order.
    """

    def __init__(self, elements: Sequence[int]) -> None:
        self.elements = list(elements)
        self.values: list[Value] = []
        self.layers: list[dict[str, Any]] = []
        # The entries of the description besides the three lists above.
        self.entries: dict[str, Any] = {}
        self._generator = torch.Generator().manual_seed(0)

    def random(self, *shape: int) -> Tensor:
        """Return normal float64 numbers, and leave torch's own generator alone."""
        return torch.randn(shape, generator=self._generator, dtype=torch.float64)

    def new_value(self, name: str, blocks: Iterable[Tensor]) -> Value:
        """Add a value that starts at zero. `name` is the layer that writes or reads it."""
        value = Value(len(self.values), [block for block in blocks if block.numel()])
        if any(block.shape[1] > _MAX_COMPONENTS for block in value.blocks):
            refuse(f"the layer '{name}' has features above l = 4")
        self.values.append(value)
        return value

    def add_layer(self, kind: str, **fields: Any) -> dict[str, Any]:
        """Add a layer. Its fields may hold values and tensors."""
        self.layers.append({"kind": kind, **fields})
        return self.layers[-1]

    def to_bytes(self, dtype: torch.dtype) -> bytes:
        """Return the contents of the file."""
        from safetensors.numpy import save

        arrays: dict[str, Any] = {}
        # A value that was folded away is left out.
        used = sorted(
            {
                one.number
                for layer in self.layers
                for one in layer.values()
                if isinstance(one, Value)
            }
        )

        def plain(item: Any, place: str) -> Any:
            if isinstance(item, Value):
                return used.index(item.number)
            if isinstance(item, Exact | Tensor):
                tensor = item.tensor.double() if isinstance(item, Exact) else item.to(dtype)
                arrays[place[1:]] = tensor.detach().contiguous().numpy()
                return place[1:]
            if isinstance(item, dict):
                return {key: plain(one, f"{place}.{key}") for key, one in item.items()}
            if isinstance(item, list):
                return [plain(one, f"{place}.{index}") for index, one in enumerate(item)]
            return item

        description = {
            "version": FORMAT_VERSION,
            "dtype": str(dtype).removeprefix("torch."),
            "elements": self.elements,
            **self.entries,
            "values": [
                [{"channels": len(one), "degree": one.shape[1] // 2} for one in value.blocks]
                for value in (self.values[number] for number in used)
            ],
            "layers": self.layers,
        }
        text = json.dumps(plain(description, ""), separators=(",", ":"))
        checksum = zlib.crc32(text.encode())
        for name in sorted(arrays):
            checksum = zlib.crc32(arrays[name], zlib.crc32(name.encode(), checksum))
        return save(arrays, {"keyreduce.potential": text, "keyreduce.crc32": str(checksum)})
