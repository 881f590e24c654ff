"""keyreduce.scatter beside the real torch_scatter, which runs in a second process."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keyreduce.scatter
import numpy as np
import torch
from harness.measure import Reducer
from harness.remote import Peer, Server, running
from harness.report import OURS, Target, compare

from scatter.calls import CALLS, Load, reducer

_PEER = "torch_scatter"
_servers: list[Server] = []


@contextmanager
def serving(python: Path | None) -> Iterator[None]:
    """Run torch_scatter under the interpreter `python` during a `with` block."""
    if python is None or not python.exists():
        print(
            "the suites of keyreduce.scatter are left out: `make bench-peers` installs their peer"
        )
        yield
        return
    with running(python, "scatter.peer_server", {}) as server:
        _servers.append(server)
        try:
            yield
        finally:
            _servers.pop()


def _load(rows: int, groups: int, width: int) -> Load:
    trailing = [width] if width > 1 else []
    ids = torch.randperm(rows) % groups if rows < 20 * groups else torch.randint(groups, (rows,))
    ordered = ids.sort().values
    indptr = torch.searchsorted(ordered, torch.arange(groups + 1))
    # Values near 1 keep every product finite.
    values = 1 + torch.randn(rows, *trailing) / 8
    return Load(values, torch.rand(groups, *trailing), ids, ordered, indptr)


def _suite(
    rows: int, groups: int, width: int, calls: int, ratio: float | None, seconds: float
) -> None:
    if not _servers:
        return
    server, load = _servers[-1], _load(rows, groups, width)
    np.savez(server.file, *(tensor.numpy() for tensor in load))
    server.ask("load", str(server.file))
    for name in CALLS:
        for backward in (False, True):
            contenders: dict[str, list[Reducer]] = {
                OURS: [reducer(keyreduce.scatter, name, load, backward, calls)],
                _PEER: [Peer(server, json.dumps([name, backward, calls]))],
            }
            title = f"{name}, {rows} rows of width {width} into {groups} groups, {calls} calls"
            targets = [Target(_PEER, at_least=ratio)] if name != "scatter_mul" else []
            compare(title + ", with backward" * backward, contenders, targets, seconds / 4)


def scatter_1(scale: float, seconds: float) -> None:
    """Time rows of one number."""
    _suite(round(1_000_000 * scale), round(10_000 * scale), 1, 3, 1, seconds)


def scatter_3(scale: float, seconds: float) -> None:
    """Time rows of three numbers, such as forces."""
    _suite(round(500_000 * scale), round(10_000 * scale), 3, 1, 1, seconds)


def scatter_64(scale: float, seconds: float) -> None:
    """Time rows of 64 features."""
    _suite(round(200_000 * scale), round(10_000 * scale), 64, 1, 2, seconds)


def scatter_small(scale: float, seconds: float) -> None:
    """Time the size of one batch of molecules, where the fixed cost of a call counts."""
    _suite(round(1000 * scale), round(50 * scale), 3, 50, None, seconds)


SUITES = [scatter_1, scatter_3, scatter_64, scatter_small]
