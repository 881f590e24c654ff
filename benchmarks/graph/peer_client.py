"""DGL and torch_sparse as contenders. They need an older torch, and so a process of their own."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness.measure import Reducer
from torch import Tensor

from graph.workloads import Load

# After its work, a process keeps its threads spinning for a while.
_SETTLE_SECONDS = 0.03


class _Server:
    def __init__(self, process: "subprocess.Popen[str]", folder: Path) -> None:
        self.process = process
        self.file = folder / "arrays.npz"
        self.versions: dict[str, str] = self.ask("versions")

    def ask(self, *request: object) -> Any:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        time.sleep(_SETTLE_SECONDS)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit("the process of the peers has ended")
        time.sleep(_SETTLE_SECONDS)
        return json.loads(answer)


class _Peer:
    def __init__(self, server: _Server, name: str) -> None:
        self._server, self._name = server, name

    def __call__(self) -> list[Tensor]:
        self._server.ask("save", self._name, str(self._server.file))
        return [torch.from_numpy(array) for array in np.load(self._server.file).values()]

    def seconds(self) -> float:
        return float(self._server.ask("seconds", self._name))

    def peak_bytes(self) -> int:
        return int(self._server.ask("peak_bytes", self._name))


_servers: list[_Server] = []


@contextmanager
def serving(python: Path | None) -> Iterator[None]:
    """Run the server of the peers under the interpreter `python` during a `with` block."""
    if python is None or not python.exists():
        print("DGL and torch_sparse are left out: `make bench-peers` installs them")
        yield
        return
    settings = {"DGLBACKEND": "pytorch", "KMP_BLOCKTIME": "10"}
    settings["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            # The path is not resolved, since a virtual environment's Python is a symbolic link.
            [python.absolute(), "-m", "graph.peer_server"],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | settings,
        ) as process,
    ):
        _servers.append(_Server(process, Path(folder)))
        versions = _servers[-1].versions.items()
        print("in a second process:", ", ".join(f"{name} {version}" for name, version in versions))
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
        name: [_Peer(server, name)] for name in server.ask("load", str(server.file), op, trained)
    }
