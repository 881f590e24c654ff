"""The shapes and types that the primitives return, for `torch.compile` and `torch.export`.

A traced program never asks for a compact mapping, so these describe the full form.
"""

from typing import Any

import torch
from torch import Tensor

_Mapping = tuple[Tensor, Tensor, Tensor]
_Grouping = tuple[Tensor, Tensor, Tensor, Tensor]

# The position of the first of a graph's sizes, from torch_ops/graph/graph.hpp. There is one for
# each axis.
_FIRST_GRAPH_SIZE = 1
# Positions from torch_ops/hag/format.hpp. Each holds an empty tensor `[0, rows, ids]`.
_LAST_FORWARD_LEVEL, _LAST_BACKWARD_LEVEL = 15, 26


def _mapping(keys: Tensor, groups: Any) -> _Mapping:
    offsets, order, inverse = (
        keys.new_empty(length, dtype=torch.int64)
        for length in (groups + 1, keys.shape[0], keys.shape[0])
    )
    return offsets, order, inverse


def _grouping(keys: Tensor, columns: int) -> _Grouping:
    groups = torch.library.get_ctx().new_dynamic_size()
    return keys.new_empty(groups, columns), *_mapping(keys, groups)


def _group(keys: Tensor, columns: list[int], compact: bool) -> _Grouping:
    return _grouping(keys, len(columns))


def _group_gradient(gradient_keys: Tensor, inverse: Tensor, compact: bool, label: str) -> _Grouping:
    return _grouping(gradient_keys, gradient_keys.shape[1])


def _group_index(index: Tensor, groups: int, compact: bool, label: str) -> _Mapping:
    return _mapping(index, groups)


def _checked_size(ids: Tensor, size: int, label: str) -> Tensor:
    return ids.new_empty(size, 0)


def _checked_offsets(offsets: Tensor, rows: int, label: str) -> Tensor:
    return offsets.new_empty(offsets.shape, dtype=torch.int64)


def _segment_reduce(
    values: Tensor, offsets: Tensor, order: Tensor, inverse: Tensor, op: str, empty: float
) -> Tensor:
    widens = op in ("sum", "prod") and not values.is_floating_point()
    dtype = torch.int64 if widens or op in ("argmin", "argmax") else values.dtype
    return values.new_empty((offsets.shape[0] - 1, *values.shape[1:]), dtype=dtype)


def _widening_reduce(
    values: Tensor,
    offsets: Tensor,
    order: Tensor,
    inverse: Tensor,
    op: str,
    empty: float,
    dtype: torch.dtype,
) -> Tensor:
    return values.new_empty((offsets.shape[0] - 1, *values.shape[1:]), dtype=dtype)


def _row_weights(
    values: Tensor, offsets: Tensor, order: Tensor, inverse: Tensor, op: str
) -> Tensor:
    return values.new_empty(values.shape, dtype=torch.promote_types(values.dtype, torch.float32))


def _edge_product(
    graph: list[Tensor],
    operands: list[Tensor],
    roles: list[int],
    axes: list[int],
    formula: str,
    aggregation: str,
    target: int,
    forward_formula: str,
    dtype: torch.dtype,
    empty: float,
    shares_ties: bool,
) -> Tensor:
    heads, width = torch.broadcast_shapes(*(operand.shape[1:] for operand in operands))
    shape = (
        graph[_FIRST_GRAPH_SIZE + target].shape[0],
        heads,
        1 if aggregation == "dot" else width,
    )
    return operands[0].new_empty(shape, dtype=dtype)


def _hag_reduce(
    hag: list[Tensor], values: Tensor, op: str, transposed: bool, dtype: torch.dtype
) -> Tensor:
    # The last level of each direction is its result.
    last_level = hag[_LAST_BACKWARD_LEVEL if transposed else _LAST_FORWARD_LEVEL]
    return values.new_empty((last_level.shape[1], values.shape[1]), dtype=dtype)


def _broadcast(reduced: Tensor, offsets: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    return reduced.new_empty((order.shape[0], *reduced.shape[1:]))


def _statistics(
    values: Tensor, offsets: Tensor, order: Tensor, inverse: Tensor, ops: str, empty: float
) -> list[Tensor]:
    return [_segment_reduce(values, offsets, order, inverse, op, empty) for op in ops.split(",")]


def _like_first(rows: Tensor, *_: Any) -> Tensor:
    return rows.new_empty(rows.shape)


def _product_derivative(factors: Tensor, offsets: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    return factors.new_empty(factors.shape[:-1])


def _with_length(tensor: Tensor, dim: int, length: int) -> list[int]:
    shape = list(tensor.shape)
    shape[dim] = length
    return shape


def _scatter(
    values: Tensor,
    index: Tensor,
    dim: int,
    groups: int,
    op: str,
    empty: float,
    function: str,
    dtype: torch.dtype | None = None,
) -> Tensor:
    counts = op.startswith("arg") or (op in ("sum", "prod") and not values.is_floating_point())
    shape = _with_length(values, dim, groups)
    return values.new_empty(shape, dtype=torch.int64 if counts else dtype)


def _gather(reduced: Tensor, index: Tensor, dim: int, rows: int, function: str) -> Tensor:
    return reduced.new_empty(_with_length(reduced, dim, rows))


def _potential(
    file: Tensor,
    numbers: Tensor,
    edge_index: Tensor,
    edge_vectors: Tensor,
    with_gradient: bool,
    weights: Tensor | None,
    unweighted: Tensor | None,
) -> tuple[Tensor, Tensor]:
    atoms = numbers.shape[0] if weights is None else 0
    edges = edge_vectors.shape[0] if with_gradient or weights is not None else 0
    return edge_vectors.new_empty(atoms), edge_vectors.new_empty(edges, 3)


def register() -> None:
    """Register each fake kernel for the primitive that has the same name."""
    for kernel in (
        _group,
        _group_gradient,
        _group_index,
        _checked_size,
        _checked_offsets,
        _segment_reduce,
        _widening_reduce,
        _row_weights,
        _edge_product,
        _hag_reduce,
        _broadcast,
        _statistics,
        _product_derivative,
        _scatter,
        _gather,
    ):
        torch.library.register_fake(f"reduce::{kernel.__name__}", kernel)
    for name in ("_reduction_gradient", "_segment_softmax", "_softmax_gradient"):
        torch.library.register_fake(f"reduce::{name}", _like_first)
    # A build without vesin leaves frozen potentials out.
    if hasattr(torch.ops.reduce, "_potential"):
        torch.library.register_fake("reduce::_potential", _potential)
