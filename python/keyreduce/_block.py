"""Blocks with named key columns and named gradients. Both are TorchScript classes."""

import torch
from torch import Tensor

from ._arguments import DeviceOrType, DType, check_types, device_and_type
from ._reductions import by_key
from ._stored import to_cpu, to_cuda


def as_names(names: str | list[str]) -> list[str]:
    if isinstance(names, str):
        return [names]
    return list(names)


def _moved(
    tensor: Tensor, device: DeviceOrType | None, dtype: DType | None, non_blocking: bool
) -> Tensor:
    # This is one call, because a separate conversion on the CPU could read a copy from the GPU
    # that has not finished.
    return tensor.to(
        tensor.device if device is None else device,  # type: ignore[arg-type]
        tensor.dtype if dtype is None else dtype,
        non_blocking,
    )


def _traced_parts(
    values: list[Tensor], keys: list[Tensor], names: list[str], kept: list[str], op: str
) -> tuple[list[Tensor], list[Tensor]]:
    """Do what `_reduced_parts` does, for `torch.jit.trace`, which cannot record lists of names."""
    if unknown := [name for name in kept if name not in names]:
        raise ValueError(f"keyreduce.Block.reduce_by: names must be among {names}, got {unknown}")
    columns = [names.index(name) for name in kept]
    out, table, blocks, tables = by_key(values[0], keys[0], columns, op, values[1:], keys[1:])
    return [out, *blocks], [table, *tables]


def _reduced_parts(
    values: list[Tensor],
    keys: list[Tensor],
    names: list[str],
    gradient_names: list[str],
    kept: list[str],
    op: str,
) -> tuple[list[Tensor], list[Tensor]]:
    """Reduce a block whose own values and keys come first, before those of its gradient blocks."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing():
            return _traced_parts(values, keys, names, kept, op)
    result: tuple[list[Tensor], list[Tensor]] = torch.ops.reduce._block_reduce(
        values, keys, names, gradient_names, kept, op
    )
    return result


class Gradient:
    """A gradient block. Column 0 of its keys is a row index into the values of a `Block`.

    Attributes:
        values: `[gradient rows, *directions, *block.values.shape[1:]]`.
        keys: `[gradient rows, columns]` integers. A vector becomes one column.
        names: One name per key column, or `None`.
    """

    def __init__(self, values: Tensor, keys: Tensor, names: str | list[str] | None = None) -> None:
        if not torch.jit.is_scripting():
            check_types("Gradient", {"values": values, "keys": keys, "names": names})
        listed: list[str] | None = None
        if names is not None:
            listed = as_names(names)
        table: Tensor = torch.ops.reduce._gradient(values, keys, listed)
        self.values = values
        self.keys = table
        self.names = listed

    def to(
        self,
        device: DeviceOrType | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
    ) -> "Gradient":
        """Move the values and keys to `device`, and convert the values to `dtype`."""
        if not torch.jit.is_scripting():
            device, dtype = device_and_type("Gradient.to", device, dtype, non_blocking)
        return Gradient(
            _moved(self.values, device, dtype, non_blocking),
            _moved(self.keys, device, None, non_blocking),
            self.names,
        )

    cpu = to_cpu
    cuda = to_cuda

    @torch.jit.unused
    def __repr__(self) -> str:
        return str(torch.ops.reduce._gradient_text(self.values, self.keys, self.names))


class Block:
    """Values with named key columns and named gradient blocks. It shares the given tensors.

    Attributes:
        values: `[rows, ...]`.
        keys: `[rows, columns]` integers. A vector becomes one column.
        names: One name per key column.
        gradients: A `Gradient` for each name, such as "positions", "cell" or "strain".
    """

    def __init__(
        self,
        values: Tensor,
        keys: Tensor,
        names: str | list[str],
        gradients: dict[str, Gradient] | None = None,
    ) -> None:
        if not torch.jit.is_scripting():
            check_types("Block", {"values": values, "keys": keys, "names": names})
            _check_gradients(gradients)
        own: dict[str, Gradient] = {}
        if gradients is not None:
            own.update(gradients)
        self.values = values
        self.keys = keys
        self.names = as_names(names)
        self.gradients = own
        all_values, all_keys, gradient_names = self._parts()
        self.keys = torch.ops.reduce._block(all_values, all_keys, self.names, gradient_names)

    def _parts(self) -> tuple[list[Tensor], list[Tensor], list[str]]:
        """Return all values and all keys, the block's own first, and the gradients' names."""
        values, keys = [self.values], [self.keys]
        for gradient in self.gradients.values():
            values.append(gradient.values)
            keys.append(gradient.keys)
        return values, keys, list(self.gradients.keys())

    def reduce_by(self, names: str | list[str], op: str = "sum") -> "Block":
        """Reduce the rows that agree in the key columns called `names`, and keep those columns."""
        if not torch.jit.is_scripting():
            check_types("Block.reduce_by", {"names": names, "op": op})
        kept = as_names(names)
        values, keys, gradient_names = self._parts()
        values, keys = _reduced_parts(values, keys, self.names, gradient_names, kept, op)
        gradients: dict[str, Gradient] = {}
        for index, name in enumerate(gradient_names):
            gradients[name] = Gradient(
                values[index + 1], keys[index + 1], self.gradients[name].names
            )
        return Block(values[0], keys[0], kept, gradients)

    def to(
        self,
        device: DeviceOrType | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
    ) -> "Block":
        """Move all tensors to `device`, and convert values and gradient blocks to `dtype`."""
        if not torch.jit.is_scripting():
            device, dtype = device_and_type("Block.to", device, dtype, non_blocking)
        gradients: dict[str, Gradient] = {}
        for name, gradient in self.gradients.items():
            gradients[name] = gradient.to(device, dtype, non_blocking)
        return Block(
            _moved(self.values, device, dtype, non_blocking),
            _moved(self.keys, device, None, non_blocking),
            self.names,
            gradients,
        )

    cpu = to_cpu
    cuda = to_cuda

    @torch.jit.unused
    def __repr__(self) -> str:
        values, keys, gradient_names = self._parts()
        columns = [gradient.names or [] for gradient in self.gradients.values()]
        return str(torch.ops.reduce._block_text(values, keys, self.names, gradient_names, columns))


def _check_gradients(gradients: object) -> None:
    if gradients is None:
        return
    expected = "keyreduce.Block: gradients must be a dict from names to keyreduce.Gradient"
    if not isinstance(gradients, dict):
        raise TypeError(f"{expected}, got {type(gradients).__name__}")
    for name, gradient in gradients.items():
        if not (isinstance(name, str) and isinstance(gradient, Gradient)):
            raise TypeError(f"{expected}, got {name!r}: {type(gradient).__name__}")
