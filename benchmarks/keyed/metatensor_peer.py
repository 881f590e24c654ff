"""metatensor's own reduction, and our adapter for its blocks, as contenders."""

from typing import Any

import keyreduce.metatensor
import metatensor
import metatensor.operations
import torch
from harness.measure import Reducer
from torch import Tensor

from keyed.workloads import Workload

GRADIENTS = {"positions": ["sample", "system", "atom"], "strain": ["sample"]}


def _range(name: str, end: int) -> Any:
    # metatensor requires labels to have the same kind of array as the values.
    return metatensor.Labels([name], torch.arange(end, dtype=torch.int32)[:, None])


def _block(data: Tensor, keys: Tensor, names: list[str]) -> Any:
    return metatensor.TensorBlock(
        data,
        metatensor.Labels(names, keys.int()),
        [_range(f"xyz_{axis}", 3) for axis in range(data.dim() - 2)],
        _range("property", data.shape[-1]),
    )


def as_block(load: Workload) -> Any:
    """Wrap a workload of descriptors in a TensorBlock, without copying its values."""
    block = _block(load.values, load.keys, ["system", "atom"])
    for (name, names), data, keys in zip(
        GRADIENTS.items(), load.gradients, load.gradient_keys, strict=True
    ):
        block.add_gradient(name, _block(data, keys, names))
    return block


def unpacked(block: Any) -> list[Tensor]:
    """Give a reduced TensorBlock in the form that contenders return."""
    parts = [block, *(block.gradient(name) for name in GRADIENTS)]
    return [part.values for part in parts] + [part.samples.values for part in parts]


def sum_over_atoms(load: Workload) -> list[Reducer]:
    """Call metatensor's `sum_over_samples_block` on a block that is built beforehand."""
    block = as_block(load)
    return [lambda: unpacked(metatensor.operations.sum_over_samples_block(block, "atom"))]


def through_adapter(load: Workload) -> list[Reducer]:
    """Call keyreduce's `sum_over_samples_block` on a block that is built beforehand."""
    block = as_block(load)
    return [lambda: unpacked(keyreduce.metatensor.sum_over_samples_block(block, "atom"))]
