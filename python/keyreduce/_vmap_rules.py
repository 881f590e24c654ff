"""The rules by which `torch.vmap` runs the primitives. A batch of values becomes wider rows."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

_Dims = tuple[int | None, ...]


def _refuse(*_: Any) -> NoReturn:
    raise ValueError(
        "keyreduce: vmap can map over values and gradient blocks, "
        "got a batch of keys, indices, offsets, plans or graphs"
    )


def _widening(primitive: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, int]]:
    """Return the rule that moves the batch dimension of the first argument into its rows."""

    def rule(_: Any, dims: _Dims, rows: Tensor, *rest: Any) -> tuple[Tensor, int]:
        if dims[0] is None or any(dim is not None for dim in dims[1:]):
            _refuse()
        return primitive(rows.movedim(dims[0], 1), *rest), 1

    return rule


def _widened(rows: Tensor, dim: int | None, samples: int) -> Tensor:
    """Return `[rows, samples, ...]`, also for a tensor that is the same in every sample."""
    if dim is None:
        return rows.unsqueeze(1).expand(-1, samples, *rows.shape[1:])
    return rows.movedim(dim, 1)


def _softmax_gradient(
    info: Any, dims: _Dims, result: Tensor, grad: Tensor, *rest: Any
) -> tuple[Tensor, int]:
    if any(dim is not None for dim in dims[2:]):
        _refuse()
    both = _widened(result, dims[0], info.batch_size), _widened(grad, dims[1], info.batch_size)
    return torch.ops.reduce._softmax_gradient(*both, *rest), 1


def _reduction_gradient(
    info: Any, dims: tuple[Any, ...], values: Tensor, grads: list[Tensor], *rest: Any
) -> tuple[Tensor, int]:
    if any(dim is not None for dim in dims[2:]):
        _refuse()
    values = _widened(values, dims[0], info.batch_size)
    grads = [_widened(*pair, info.batch_size) for pair in zip(grads, dims[1], strict=True)]
    return torch.ops.reduce._reduction_gradient(values, grads, *rest), 1


def _along_dim(primitive: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, int]]:
    """Return the rule that makes the batch the last dimension, over which an index broadcasts."""

    def rule(
        info: Any, dims: _Dims, rows: Tensor, index: Tensor, dim: int, *rest: Any
    ) -> tuple[Tensor, int]:
        if dims[0] is None:
            rows = rows.unsqueeze(-1).expand(*rows.shape, info.batch_size)
        else:
            rows = rows.movedim(dims[0], -1)
        last = rows.dim() - 1
        if not -last <= dim < last:
            raise IndexError(f"keyreduce: dim must lie in [{-last}, {last}), got {dim}")
        if dims[1] is not None:
            # keyreduce.scatter needs a batch of indices, for the positions that a max has found.
            # `by_index` could not take one at every width, and so takes none.
            if any(isinstance(word, str) and word == "by_index" for word in rest):
                _refuse()
            index = index.movedim(dims[1], -1)
            for _ in range(dim % last if index.dim() == 2 else 0):
                index = index.unsqueeze(0)
            while index.dim() < rows.dim():
                index = index.unsqueeze(-2)
        return primitive(rows, index, dim % last, *rest), last

    return rule


def _as_heads(batch: Tensor, samples: int, heads: int) -> Tensor:
    """Merge the samples and heads of `[rows, samples or 1, heads or 1, width]`."""
    if batch.shape[1:3] not in ((1, 1), (samples, heads)):
        if batch.requires_grad:
            # The shares of its gradient must not be rounded to 16 bits before they are added.
            batch = batch.to(torch.promote_types(batch.dtype, torch.float32))
        batch = batch.expand(-1, samples, heads, -1)
    return batch.flatten(1, 2)


def _edge_product(
    info: Any, dims: tuple[Any, ...], graph: list[Tensor], operands: list[Tensor], *rest: Any
) -> tuple[Tensor, int]:
    """Treat the samples of a batch as more heads."""
    if any(dim is not None for dim in dims[0]):
        _refuse()
    batches = [
        operand.unsqueeze(1) if dim is None else operand.movedim(dim, 1)
        for operand, dim in zip(operands, dims[1], strict=True)
    ]
    (heads,) = torch.broadcast_shapes(*(batch.shape[2:3] for batch in batches))
    widened = [_as_heads(batch, info.batch_size, heads) for batch in batches]
    result: Tensor = torch.ops.reduce._edge_product(graph, widened, *rest)
    return result.unflatten(1, (info.batch_size, heads)), 1


def _hag_reduce(
    _: Any, dims: tuple[Any, ...], hag: list[Tensor], values: Tensor, *rest: Any
) -> tuple[Tensor, int]:
    """Treat the samples of a batch as more columns."""
    if any(dim is not None for dim in dims[0]):
        _refuse()
    rows = values.movedim(dims[1], 1)
    result: Tensor = torch.ops.reduce._hag_reduce(hag, rows.flatten(1), *rest)
    return result.unflatten(1, rows.shape[1:]), 1


def register() -> None:
    """Register a rule for each primitive."""
    for name in ("_group", "_group_gradient", "_group_index", "_checked_size", "_checked_offsets"):
        torch.library.register_vmap(f"reduce::{name}", _refuse)
    for name in (
        "_segment_reduce",
        "_widening_reduce",
        "_row_weights",
        "_broadcast",
        "_statistics",
        "_segment_softmax",
        "_product_derivative",
    ):
        torch.library.register_vmap(f"reduce::{name}", _widening(getattr(torch.ops.reduce, name)))
    torch.library.register_vmap("reduce::_softmax_gradient", _softmax_gradient)
    torch.library.register_vmap("reduce::_reduction_gradient", _reduction_gradient)
    for name in ("_scatter", "_gather"):
        torch.library.register_vmap(f"reduce::{name}", _along_dim(getattr(torch.ops.reduce, name)))
    torch.library.register_vmap("reduce::_edge_product", _edge_product)
    torch.library.register_vmap("reduce::_hag_reduce", _hag_reduce)
