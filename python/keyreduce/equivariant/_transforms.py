"""The fake kernels and the vmap rules of this folder's primitives.

The headers of torch_ops/equivariant define their arguments.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor

from .._tracing import tree_leaves

# A term of `_convolve` is the operand of each of four slots, and then a bit for each result.
_SLOTS = 4
# Where the stored forms keep their sizes: those of a graph's sources, destinations, types and
# edges, the width of a product's first slot, and the out components of a polynomial.
_SOURCES, _DESTINATIONS, _TYPES, _EDGES = 1, 2, 3, 4
_FIRST_WIDTH = 1
_OUT_COMPONENTS = 2
_SPLINE_ORDER = 4


def _convolve(
    graph: list[Tensor],
    product: list[Tensor],
    spline: list[Tensor],
    operands: list[Tensor],
    terms: list[int],
    per_type: bool,
    weight_type: torch.dtype,
) -> list[Tensor]:
    axes = _SOURCES, _EDGES, _DESTINATIONS, _TYPES if per_type else _EDGES
    widths = [size.shape[0] for size in product[_FIRST_WIDTH : _FIRST_WIDTH + _SLOTS]]
    # A spline is two tensors. A single one only keeps the list from being empty.
    widths[-1] = _SPLINE_ORDER if len(spline) > 1 else widths[-1]
    dtypes = [*[torch.promote_types(weight_type, torch.float32)] * (_SLOTS - 1), weight_type]
    wanted = reduce(or_, terms[_SLOTS :: _SLOTS + 1])
    return [
        operands[0].new_empty(graph[axes[slot]].shape[0], widths[slot], dtype=dtypes[slot])
        for slot in range(_SLOTS)
        if wanted >> slot & 1
    ]


def _contract(
    polynomial: list[Tensor], species: Tensor, operands: list[Tensor], differentiated: int
) -> list[Tensor]:
    features, weights = operands[:2]
    out_shape = (*features.shape[:2], polynomial[_OUT_COMPONENTS].shape[0])
    shapes = features.shape, weights.shape, out_shape
    return [features.new_empty(one) for bit, one in enumerate(shapes) if differentiated >> bit & 1]


def _spline_basis(
    knots: Tensor, basis: Tensor, distances: Tensor, order: int
) -> tuple[Tensor, Tensor]:
    edges = distances.shape[0]
    return distances.new_empty(edges, _SPLINE_ORDER), distances.new_empty(edges, dtype=torch.int64)


def _refuse_batches(dims: Any) -> None:
    if any(dim is not None for dim in tree_leaves(dims)):
        raise ValueError(
            "keyreduce: vmap can map over values, got a batch of graphs, tables or species"
        )


def _samples(tensor: Tensor, dim: int | None, count: int) -> list[Tensor]:
    """Return each sample of a batch. An empty batch gets one of zeros, which tells the shapes."""
    if dim is None:
        return [tensor] * max(count, 1)
    return list(tensor.unbind(dim)) if count > 0 else [tensor.sum(dim).to(tensor.dtype)]


def _sample_by_sample(primitive: Any, *batchable: int) -> Callable[..., Any]:
    """Return a vmap rule with one call per sample. The `batchable` arguments are lists."""

    def rule(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[list[Tensor], list[int]]:
        _refuse_batches([dim for position, dim in enumerate(dims) if position not in batchable])
        calls = [list(arguments) for _ in range(max(info.batch_size, 1))]
        for position in batchable:
            pairs = zip(arguments[position], dims[position] or [], strict=True)
            batches = [_samples(tensor, dim, info.batch_size) for tensor, dim in pairs]
            for sample, call in enumerate(calls):
                call[position] = [batch[sample] for batch in batches]
        results = zip(*(primitive(*call) for call in calls), strict=True)
        stacked = [torch.stack(samples)[: info.batch_size] for samples in results]
        return stacked, [0] * len(stacked)

    return rule


def _batched_spline_basis(
    _: Any, dims: tuple[Any, ...], knots: Tensor, basis: Tensor, distances: Tensor, order: int
) -> tuple[tuple[Tensor, ...], tuple[int, int]]:
    _refuse_batches(dims[:2])
    batch = distances.movedim(dims[2], 0)
    results = torch.ops.reduce._spline_basis(knots, basis, batch.flatten(), order)
    return tuple(result.unflatten(0, batch.shape) for result in results), (0, 0)


def register() -> None:
    """Register both kinds of rule for each primitive."""
    for kernel, rule in (
        (_convolve, _sample_by_sample(torch.ops.reduce._convolve, 2, 3)),
        (_contract, _sample_by_sample(torch.ops.reduce._contract, 2)),
        (_spline_basis, _batched_spline_basis),
    ):
        torch.library.register_fake(f"reduce::{kernel.__name__}", kernel)
        torch.library.register_vmap(f"reduce::{kernel.__name__}", rule)
