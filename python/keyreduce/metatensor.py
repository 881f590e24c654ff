"""Reductions over samples with the signatures and the result metadata of metatensor-operations.

They take the objects of metatensor-core, with NumPy or torch arrays, and those of metatensor-torch.
With the latter installed they also compile under TorchScript. `sample_names` are the columns to
reduce *away*.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from ._arguments import check_types
from ._block import as_names

try:
    import metatensor as _core
except ImportError as error:
    raise ImportError(
        "keyreduce.metatensor needs `pip install metatensor-core`, or metatensor-torch"
    ) from error

# TorchScript reads these names, and knows only the classes of metatensor-torch.
try:
    from metatensor.torch import Labels, TensorBlock, TensorMap
except ImportError:
    from metatensor import Labels, TensorBlock, TensorMap
else:
    # That import also points this alias at functions that refuse the objects of metatensor-core.
    if "metatensor_operations" in sys.modules:
        sys.modules["metatensor.operations"] = sys.modules["metatensor_operations"]

__all__ = [
    "mean_over_samples",
    "mean_over_samples_block",
    "std_over_samples",
    "std_over_samples_block",
    "sum_over_samples",
    "sum_over_samples_block",
    "var_over_samples",
    "var_over_samples_block",
]


def _check_arguments(function: str, name: str, given: Any, kind: str, sample_names: Any) -> None:
    scripted = type(given) is torch.ScriptObject
    got = given._type().name() if scripted else type(given).__name__
    if not (got == kind if scripted else isinstance(given, getattr(_core, kind))):
        raise TypeError(f"keyreduce.{function}: {name} must be a metatensor {kind}, got {got}")
    check_types(function, {"sample_names": sample_names})


def _tensor(array: Tensor) -> Tensor:
    if not torch.jit.is_scripting():
        return _tensor_of_any(array)
    return array


def _tensor_of_any(array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array
    shareable = array.flags.writeable and array.dtype.isnative and min(array.strides) >= 0
    return torch.from_numpy(array if shareable else array.astype(array.dtype.newbyteorder("=")))


def _array_like(model: Any, tensor: Tensor) -> Any:
    return tensor if isinstance(model, Tensor) else tensor.numpy()


def _block_like(
    model: TensorBlock,
    arrays: tuple[Tensor, Tensor],
    values: Tensor,
    names: list[str],
    keys: Tensor,
) -> TensorBlock:
    """Build a block with the class, components and properties of `model`.

    `arrays` are the values and the keys of `model`, whose types the new ones take.
    """
    if not torch.jit.is_scripting():
        if isinstance(model, _core.TensorBlock):
            model_values, model_keys = arrays
            samples = _core.Labels(names, _array_like(model_keys, keys), assume_unique=True)
            return _core.TensorBlock(
                _array_like(model_values, values), samples, model.components, model.properties
            )
    return TensorBlock(
        values, Labels(names, keys, assume_unique=True), model.components, model.properties
    )


def _kept_columns(function: str, names: list[str], sample_names: list[str]) -> list[int]:
    for name in sample_names:
        if name not in names:
            raise ValueError(
                f"keyreduce.{function}: sample_names must be among {names}, got '{name}'"
            )
    columns: list[int] = []
    for column, name in enumerate(names):
        if name not in sample_names:
            columns.append(column)
    return columns


def _reduced(function: str, block: TensorBlock, sample_names: list[str], op: str) -> TensorBlock:
    samples = block.samples
    names = samples.names
    columns = _kept_columns(function, names, sample_names)
    parameters = block.gradients_list()
    gradients = [block.gradient(parameter) for parameter in parameters]
    gradient_samples = [gradient.samples for gradient in gradients]
    for gradient in gradients:
        if len(gradient.gradients_list()) > 0:
            raise NotImplementedError(
                f"keyreduce.{function}: gradients of gradients are not supported"
            )

    # Each read of an array is a call into metatensor, so each is read once.
    own_values, own_keys = block.values, samples.values
    gradient_values = [gradient.values for gradient in gradients]
    gradient_keys = [labels.values for labels in gradient_samples]
    values, keys, blocks, tables = torch.ops.reduce.by_key(
        _tensor(own_values),
        _tensor(own_keys),
        columns,
        op,
        [_tensor(array) for array in gradient_values],
        [_tensor(array) for array in gradient_keys],
    )
    kept = [names[column] for column in columns]
    if len(kept) == 0:
        # metatensor calls the only column "_" then. A block without rows gets that name too, so
        # that it fits into one map with the others.
        kept, keys = ["_"], keys.new_zeros([keys.shape[0], 1])
    result = _block_like(block, (own_values, own_keys), values, kept, keys)
    for index, parameter in enumerate(parameters):
        result.add_gradient(
            parameter,
            _block_like(
                gradients[index],
                (gradient_values[index], gradient_keys[index]),
                blocks[index],
                gradient_samples[index].names,
                tables[index],
            ),
        )
    return result


def _over_block(block: TensorBlock, sample_names: str | list[str], op: str) -> TensorBlock:
    function = f"metatensor.{op}_over_samples_block"
    if not torch.jit.is_scripting():
        _check_arguments(function, "block", block, "TensorBlock", sample_names)
    return _reduced(function, block, as_names(sample_names), op)


def _over_map(tensor: TensorMap, sample_names: str | list[str], op: str) -> TensorMap:
    function = f"metatensor.{op}_over_samples"
    if not torch.jit.is_scripting():
        _check_arguments(function, "tensor", tensor, "TensorMap", sample_names)
    blocks = [_reduced(function, block, as_names(sample_names), op) for block in tensor.blocks()]
    if not torch.jit.is_scripting():
        if isinstance(tensor, _core.TensorMap):
            return _core.TensorMap(tensor.keys, blocks)
    return TensorMap(tensor.keys, blocks)


def sum_over_samples(tensor: TensorMap, sample_names: str | list[str]) -> TensorMap:
    """Return the sum of each block over `sample_names`."""
    return _over_map(tensor, sample_names, "sum")


def sum_over_samples_block(block: TensorBlock, sample_names: str | list[str]) -> TensorBlock:
    """Return the sum of `block` over `sample_names`."""
    return _over_block(block, sample_names, "sum")


def mean_over_samples(tensor: TensorMap, sample_names: str | list[str]) -> TensorMap:
    """Return the mean of each block over `sample_names`."""
    return _over_map(tensor, sample_names, "mean")


def mean_over_samples_block(block: TensorBlock, sample_names: str | list[str]) -> TensorBlock:
    """Return the mean of `block` over `sample_names`."""
    return _over_block(block, sample_names, "mean")


def var_over_samples(tensor: TensorMap, sample_names: str | list[str]) -> TensorMap:
    """Return the variance, which divides by N, of each block over `sample_names`."""
    return _over_map(tensor, sample_names, "var")


def var_over_samples_block(block: TensorBlock, sample_names: str | list[str]) -> TensorBlock:
    """Return the variance, which divides by N, of `block` over `sample_names`."""
    return _over_block(block, sample_names, "var")


def std_over_samples(tensor: TensorMap, sample_names: str | list[str]) -> TensorMap:
    """Return the standard deviation, which divides by N, of each block over `sample_names`."""
    return _over_map(tensor, sample_names, "std")


def std_over_samples_block(block: TensorBlock, sample_names: str | list[str]) -> TensorBlock:
    """Return the standard deviation, which divides by N, of `block` over `sample_names`."""
    return _over_block(block, sample_names, "std")
