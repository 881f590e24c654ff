"""DGL and torch_sparse as contenders. They need an older torch, and so a process of their own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness.measure import Reducer
from harness.remote import Peer, Server, running

from graph.workloads import Load

_servers: list[Server] = []


@contextmanager
def serving(python: Path | None) -> Iterator[None]:
    """Run the server of the peers under the interpreter `python` during a `with` block."""
    if python is None or not python.exists():
        print("DGL and torch_sparse are left out: `make bench-peers` installs them")
        yield
        return
    with running(python, "graph.peer_server", {"DGLBACKEND": "pytorch"}) as server:
        _servers.append(server)
        try:
            yield
        finally:
            _servers.pop()


def peers(load: Load, op: str, trained: Sequence[str] = ()) -> dict[str, list[Reducer]]:
    """Give the peers that offer `op`, which is "sum", "max" or "dot".

    The server holds one workload at a time, so the peers from an earlier call no longer work.
    """
    if not _servers:
        return {}
    server, edges = _servers[-1], load.edges
    arrays = edges.src, edges.dst, load.x, load.weight, load.upstream
    np.savez(server.file, *(tensor.numpy() for tensor in arrays))
    return {
        name: [Peer(server, name)] for name in server.ask("load", str(server.file), op, trained)
    }
