"""The calls of keyreduce and of its peers that the keyed suites time.

A contender returns the reduced values and gradient blocks, followed by their key tables.
"""

import importlib.util
from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from harness.measure import Reducer
from torch import Tensor

from keyed.workloads import Workload

Scatter = Callable[[Tensor, Tensor, int], Tensor]


def ours(load: Workload, op: str = "sum") -> list[Reducer]:
    """Call `by_key`, so that the time includes grouping."""

    def run() -> list[Tensor]:
        values, keys, gradients, gradient_keys = keyreduce.by_key(
            load.values, load.keys, 0, op, load.gradients, load.gradient_keys
        )
        return [values, *gradients, keys, *gradient_keys]

    return [run]


def planned(load: Workload) -> list[Reducer]:
    """Call `Plan.reduce` on the values, with the plan built beforehand."""
    plan = keyreduce.Plan(load.keys, 0)
    keys = plan.keys
    return [lambda: [plan.reduce(load.values)[0], keys]]


def _index_add(rows: Tensor, index: Tensor, groups: int) -> Tensor:
    flat = rows.flatten(1).squeeze(1)
    out = flat.new_zeros(groups, *flat.shape[1:]).index_add_(0, index, flat)
    return out.view(groups, *rows.shape[1:])


def _scatter_add(rows: Tensor, index: Tensor, groups: int) -> Tensor:
    flat = rows.flatten(1).squeeze(1)
    expanded = index if flat.dim() == 1 else index[:, None].expand_as(flat)
    out = flat.new_zeros(groups, *flat.shape[1:]).scatter_add_(0, expanded, flat)
    return out.view(groups, *rows.shape[1:])


def _index_and_groups(load: Workload) -> tuple[Tensor, int]:
    index = load.keys[:, 0].contiguous()
    return index, int(index.max()) + 1


def by_index(load: Workload) -> list[Reducer]:
    """Call `by_index`, with the keys as the index and the number of groups known beforehand."""
    index, groups = _index_and_groups(load)
    return [lambda: [keyreduce.by_index(load.values, index, groups)]]


def index_add(load: Workload, deterministic: bool = False) -> list[Reducer]:
    """Call `index_add_` on the arguments of `by_index`, without any grouping."""
    index, groups = _index_and_groups(load)

    def run() -> list[Tensor]:
        return [_index_add(load.values, index, groups)]

    def run_deterministically() -> list[Tensor]:
        torch.set_deterministic_debug_mode("error")
        try:
            return run()
        finally:
            torch.set_deterministic_debug_mode("default")

    # By default the deterministic mode also fills new tensors with NaN, which would slow the peer.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return [run_deterministically if deterministic else run]


def _unique(packed: Tensor, is_sorted: bool) -> tuple[Tensor, Tensor]:
    unique = torch.unique_consecutive if is_sorted else torch.unique
    distinct, inverse = unique(packed, return_inverse=True)
    return distinct, inverse


def _by_hand(load: Workload, scatter: Scatter) -> list[Tensor]:
    # The peer is told that every key fits in this many bits, and need not find out.
    bits = 21
    keys, inverse = _unique(load.keys[:, 0], load.is_sorted)
    data, tables = [scatter(load.values, inverse, len(keys))], [keys[:, None]]
    for gradient, table in zip(load.gradients, load.gradient_keys, strict=True):
        columns = table.shape[1]
        packed = inverse[table[:, 0]]
        for column in range(1, columns):
            packed = (packed << bits) | table[:, column]
        distinct, index = _unique(packed, load.is_sorted and columns == 1)
        data.append(scatter(gradient, index, len(distinct)))
        shifts = bits * torch.arange(columns - 1, -1, -1, device=table.device)
        tables.append((distinct[:, None] >> shifts) & ((1 << bits) - 1))
    return data + tables


def by_hand(load: Workload) -> list[Reducer]:
    """Call `unique` on packed keys, and then `index_add_` or `scatter_add_`."""
    return [partial(_by_hand, load, scatter) for scatter in (_index_add, _scatter_add)]


def torch_scatter(load: Workload) -> list[Reducer]:
    """Call `unique` on packed keys, and then torch_scatter's `scatter`, if it is installed."""
    if importlib.util.find_spec("torch_scatter") is None:
        return []
    scatter = importlib.import_module("torch_scatter").scatter
    return [partial(_by_hand, load, lambda rows, index, size: scatter(rows, index, 0, None, size))]


def embedding_bag(load: Workload) -> list[Reducer]:
    """Call `embedding_bag` on the values, with the rows sorted beforehand."""
    ordered, order = load.keys[:, 0].sort(stable=True)
    keys, counts = ordered.unique_consecutive(return_counts=True)
    offsets, table = counts.cumsum(0) - counts, keys[:, None]
    bag = torch.nn.functional.embedding_bag
    return [
        partial(
            lambda o, s: [bag(o, load.values, s, mode="sum"), table], order.to(t), offsets.to(t)
        )
        for t in (torch.int64, torch.int32)
    ]


def limit(load: Workload) -> list[Callable[[], object]]:
    """Read each input byte once, and write each output byte once into warm memory."""
    outputs = ours(load)[0]()
    tables = [load.keys, *load.gradient_keys]

    def run(read: Callable[[Tensor], object]) -> None:
        for tensor in load.data:
            read(tensor.view(-1))
        for table in tables:
            table.max()
        for tensor in outputs:
            tensor.fill_(1)

    return [partial(run, read) for read in (torch.sum, torch.max, lambda x: torch.dot(x, x))]


def with_backward(make: Callable[[Workload], list[Reducer]], load: Workload) -> list[Reducer]:
    """Make the contenders of `make` return the gradients of the values and gradient blocks."""
    leaves = load.requiring_grad()
    count = len(load.data)
    generator = torch.Generator(load.values.device).manual_seed(0)
    upstream = [out.uniform_(generator=generator) for out in ours(load)[0]()[:count]]

    def run(forward: Reducer) -> list[Tensor]:
        return list(torch.autograd.grad(forward()[:count], leaves.data, upstream))

    return [partial(run, forward) for forward in make(leaves)]
