"""What the operators must return, from naive loops in float64 (int64 for integers) on the CPU.

The loops are differentiable, so dense autograd through them gives the expected derivatives.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch


class Rule(NamedTuple):
    """An op, in terms of the rows of one group."""

    combine: Callable
    # The derivative of `combine` by each element, which weights the rows of a gradient block.
    weights: Callable
    # The type of the result for each integer type that the op accepts.
    integer_results: dict


def _deviations(rows):
    shifted = rows - rows[0].detach()
    return shifted - shifted.mean(0)


def _var(rows):
    return _deviations(rows).square().mean(0)


def _of_nonzero_variance(rows, function):
    """`function(variance)`, but 0, with derivatives of 0, where the variance is."""
    flat = _var(rows) == 0
    return torch.where(flat, 0, function(torch.where(flat, 1, _var(rows))))


def _shares(extreme):
    def weights(rows):
        wins = (rows == extreme(rows, 0)) | rows.isnan()
        return wins.to(rows.dtype) / wins.sum(0)

    return weights


def _products_of_the_others(rows):
    one = torch.ones_like(rows[:1])
    before, after = (torch.cat([one, part[:-1]]).cumprod(0) for part in (rows, rows.flip(0)))
    return before * after.flip(0)


_WIDENING = {torch.int32: torch.int64, torch.int64: torch.int64}
_KEEPING_TYPE = {torch.int32: torch.int32, torch.int64: torch.int64}

RULES = {
    "sum": Rule(
        combine=lambda rows: rows.sum(0),
        weights=torch.ones_like,
        integer_results=_WIDENING,
    ),
    "mean": Rule(lambda rows: rows.mean(0), lambda rows: torch.ones_like(rows) / len(rows), {}),
    "var": Rule(_var, lambda rows: 2 * _deviations(rows) / len(rows), {}),
    "std": Rule(
        lambda rows: _of_nonzero_variance(rows, torch.sqrt),
        lambda rows: _deviations(rows) / len(rows) * _of_nonzero_variance(rows, torch.rsqrt),
        {},
    ),
    "min": Rule(lambda rows: rows.amin(0), _shares(torch.amin), _KEEPING_TYPE),
    "max": Rule(lambda rows: rows.amax(0), _shares(torch.amax), _KEEPING_TYPE),
    "logsumexp": Rule(lambda rows: rows.logsumexp(0), lambda rows: rows.softmax(0), {}),
    "prod": Rule(lambda rows: rows.prod(0), _products_of_the_others, _WIDENING),
}
OPS = list(RULES)
FLOAT_TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


class Block(NamedTuple):
    values: torch.Tensor
    keys: torch.Tensor
    gradients: list
    gradient_keys: list


def value_types(op):
    return FLOAT_TYPES + list(RULES[op].integer_results)


def result_type(dtype, op):
    return RULES[op].integer_results.get(dtype, dtype)


def widened(tensor):
    return tensor.to("cpu", torch.float64 if tensor.is_floating_point() else torch.int64)


def _group(labels):
    """The distinct labels in ascending order, and the rows that carry each."""
    members = defaultdict(list)
    for row, label in enumerate(labels):
        members[label].append(row)
    distinct = sorted(members)
    return distinct, [members[label] for label in distinct]


def _reduce(values, groups, op, empty=0):
    values = widened(values)
    if not groups:
        return values[:0]
    nothing = values.new_full(values.shape[1:], empty)
    return torch.stack([RULES[op].combine(values[rows]) if rows else nothing for rows in groups])


def _table(keys):
    return (keys[:, None] if keys.dim() == 1 else keys).tolist()


def _key_tensor(rows, columns, like):
    dtype = torch.int64 if like.dtype in (torch.int64, torch.uint32) else torch.int32
    return torch.tensor(rows, dtype=dtype).reshape(len(rows), columns)


def _positions(values, index, num_groups, op):
    result = torch.full((num_groups, *values.shape[1:]), -1)
    for group, rows in zip(*_group(index.tolist()), strict=True):
        result[group] = torch.tensor(rows)[getattr(widened(values)[rows], op)(0)]
    return result


def by_index(values, index, num_groups, op, empty=0):
    if op in ("argmin", "argmax"):
        return _positions(values, index, num_groups, op)
    members = dict(zip(*_group(index.tolist()), strict=True))
    return _reduce(values, [members.get(group, []) for group in range(num_groups)], op, empty)


def by_key(block, columns, op):
    distinct, groups = _group(tuple(row[c] for c in columns) for row in _table(block.keys))
    keys = _key_tensor(distinct, len(columns), block.keys)
    result = Block(_reduce(block.values, groups, op), keys, [], [])
    if not block.gradients:
        return result

    values = widened(block.values)
    weights = torch.zeros_like(values)
    group_of = {}
    for group, rows in enumerate(groups):
        weights[rows] = RULES[op].weights(values[rows])
        group_of.update(dict.fromkeys(rows, group))
    for gradient, table in zip(block.gradients, block.gradient_keys, strict=True):
        rows = _table(table)
        merged, members = _group((group_of[row], *rest) for row, *rest in rows)
        directions = [1] * (gradient.dim() - values.dim())
        weight = weights[[row[0] for row in rows]].view(len(rows), *directions, *values.shape[1:])
        result.gradients.append(_reduce(weight * widened(gradient), members, "sum"))
        width = table.shape[1] if table.dim() == 2 else 1
        result.gradient_keys.append(_key_tensor(merged, width, table))
    return result
