"""Reduce locally, exchange the partial results, and merge them on every rank."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _reductions
from .._arguments import check_types
from .._plan import Plan
from ._agreement import NAME, Announcement, agree
from ._collectives import all_rows
from ._partials import METHODS, Merger, Partial


class _Local:
    """The part of a call that one rank can do alone: checking, grouping and reducing its rows."""

    def __init__(
        self,
        values: Tensor,
        keys: Tensor,
        columns: int | list[int],
        op: str,
        gradients: list[Tensor] | None,
        gradient_keys: list[Tensor] | None,
    ) -> None:
        lists = {"gradients": gradients, "gradient_keys": gradient_keys}
        check_types(
            "by_key", {"values": values, "keys": keys, "columns": columns, "op": op, **lists}
        )
        blocks, tables = list(gradients or []), list(gradient_keys or [])
        # A call on no rows costs nothing. It gives the result's type, and raises the type errors
        # that the conversion below would hide.
        none = [
            [one[:0] if one.dim() else one for one in part]
            for part in ([values, keys], blocks, tables)
        ]
        self.dtype = _reductions.by_key(none[0][0], none[0][1], columns, op, none[1], none[2])[
            0
        ].dtype
        if op not in METHODS:
            raise ValueError(
                f"keyreduce.by_key: op must be one of {', '.join(map(repr, METHODS))} across ranks,"
                f" which have no common row numbers, got {op!r}"
            )
        compute_type = self.dtype
        if compute_type.is_floating_point:
            compute_type = torch.promote_types(compute_type, METHODS[op].precision)

        self.plan = Plan(keys, columns, tables)
        self.tables = [self.plan.keys, *self.plan.gradient_keys]
        self.partial = METHODS[op].split(
            self.plan, op, values.to(compute_type), [one.to(compute_type) for one in blocks]
        )
        data, width = [values, *blocks], keys.shape[1] if keys.dim() > 1 else 1
        terms = {
            "op": op,
            "columns": [int(column) % width for column in _reductions.as_columns(columns)],
            "the type of the result": self.dtype,
            "the kind of device": values.device.type,
            "the shapes behind the rows": [list(one.shape[1:]) for one in data],
            "the types of the keys": [table.dtype for table in self.tables],
            "the columns of the gradient keys": [table.shape[1] for table in self.tables[1:]],
            "what requires a gradient": [
                torch.is_grad_enabled() and one.requires_grad for one in data
            ],
        }
        self.announcement = Announcement(terms, [len(table) for table in self.tables])


def _merger(local: _Local, groups: list[list[int]], device: torch.device, group: Any) -> Merger:
    """Exchange the keys and counts of all ranks' groups, and plan how those groups merge."""
    sent = [table.to(device, torch.int64) for table in (local.plan.counts, *local.tables)]
    counts, *gathered = all_rows(sent, [[rows[0], *rows] for rows in groups], group)
    keys, *tables = (table.to(own) for table, own in zip(gathered, local.tables, strict=True))
    # Column 0 of a rank's gradient keys indexes its own groups. Those now follow the groups of all
    # lower ranks, so the index is shifted by their number.
    for position, table in enumerate(tables, 1):
        first = 0
        for part, rows in zip(
            table.split([rows[position] for rows in groups]), groups, strict=True
        ):
            part[:, 0] += first
            first += rows[0]
    return Merger(Plan(keys, list(range(keys.shape[1])), tables), counts, tables)


def _all_partials(own: Partial, groups: list[list[int]], group: Any) -> Partial:
    """Return the partial results of all ranks, in rank order."""
    lists: Sequence[list[Tensor]] = [own.values, *own.gradients]
    rows = [
        [count for count, part in zip(counts, lists, strict=True) for _ in part]
        for counts in groups
    ]
    gathered = iter(all_rows([tensor for part in lists for tensor in part], rows, group))
    values, *gradients = ([next(gathered) for _ in part] for part in lists)
    return Partial(values, gradients)


def by_key(
    values: Tensor,
    keys: Tensor,
    columns: int | list[int],
    op: str = "sum",
    gradients: list[Tensor] | None = None,
    gradient_keys: list[Tensor] | None = None,
    group: "dist.ProcessGroup | None" = None,
) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
    """Give every rank what `keyreduce.by_key` would make of the rows of all ranks together.

    Every rank of `group` must call it, and must run each backward pass through it. Column 0 of
    gradient keys indexes the rank's own rows, and all other key columns are global ids. The
    gradient that a rank's rows get is that of the *sum* of all ranks' losses.

    Bad input on any rank, and ranks that disagree, raise on all of them.
    """
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError(f"{NAME}: call torch.distributed.init_process_group first")
    if dist.get_rank(group) < 0:
        raise ValueError(f"{NAME}: group must hold the calling rank {dist.get_rank()}")
    outcome: Announcement | Exception
    try:
        local = _Local(values, keys, columns, op, gradients, gradient_keys)
        outcome = local.announcement
    except Exception as error:  # Whatever it is, the other ranks must not be left waiting.
        outcome = error
    groups = agree(outcome, group)

    merger = _merger(local, groups, values.device, group)
    result, blocks = METHODS[op].merge(merger, op, _all_partials(local.partial, groups, group))
    converted = [block.to(local.dtype) for block in blocks]
    return result.to(local.dtype), merger.plan.keys, converted, merger.plan.gradient_keys
