"""Contenders that need an older torch, and so a process of their own.

Each request to that process, and each answer, is one line of JSON. Tensors travel in a file.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

# After its work, a process keeps its threads spinning for a while.
_SETTLE_SECONDS = 0.03


class Server:
    """The second process, as the first one sees it."""

    def __init__(self, process: "subprocess.Popen[str]", folder: Path) -> None:
        self.process = process
        self.file = folder / "arrays.npz"
        self.versions: dict[str, str] = self.ask("versions")

    def ask(self, *request: object) -> Any:
        """Send a request, and return its answer."""
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        time.sleep(_SETTLE_SECONDS)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit("the process of the peers has ended")
        time.sleep(_SETTLE_SECONDS)
        return json.loads(answer)


class Peer:
    """A contender that runs in the second process, and measures itself there."""

    def __init__(self, server: Server, name: str) -> None:
        self._server, self._name = server, name

    def __call__(self) -> list[Tensor]:
        self._server.ask("save", self._name, str(self._server.file))
        return [torch.from_numpy(array) for array in np.load(self._server.file).values()]

    def seconds(self) -> float:
        return float(self._server.ask("seconds", self._name))

    def peak_bytes(self) -> int:
        return int(self._server.ask("peak_bytes", self._name))


@contextmanager
def running(python: Path, module: str, settings: Mapping[str, str]) -> Iterator[Server]:
    """Run `module` under the interpreter `python`, with these variables, during a `with` block."""
    threads = {"KMP_BLOCKTIME": "10", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            # The path is not resolved, since a virtual environment's Python is a symbolic link.
            [python.absolute(), "-m", module],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **threads, **settings},
        ) as process,
    ):
        server = Server(process, Path(folder))
        versions = server.versions.items()
        print("in a second process:", ", ".join(f"{name} {version}" for name, version in versions))
        yield server
