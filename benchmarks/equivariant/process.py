"""Runs one function of this folder in a process of its own.

There are two reasons. The model packages have environments of their own. And glibc reads the
settings of its allocator when a process starts.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

_ROOT = Path(__file__).resolve().parents[2]
# With these settings glibc keeps freed memory. That spares the peers most of their page faults.
TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def call(
    function: str,
    *arguments: object,
    group: str | None = None,
    tuned: bool = True,
    first: Sequence[Path] = (),
) -> Any:
    """Return the result of "module.function", or None if the environment `group` is missing.

    The process looks for modules in the folders `first` before all others.
    """
    folder = Path(os.environ.get("KEYREDUCE_POTENTIALS", Path(sys.prefix, "potentials")))
    python = Path(sys.executable) if group is None else folder / group / "bin/python"
    if not python.exists():
        print(f"{function}: skipped, because {python} is missing. `make bench` installs it")
        return None
    print(f"-- with the {'tuned' if tuned else 'default'} allocator", flush=True)
    path = [
        *first,
        _ROOT / "benchmarks",
        _ROOT / "examples/potentials",
        os.environ.get("PYTHONPATH"),
    ]
    environment = {key: value for key, value in os.environ.items() if key not in TUNED}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, path)))
    environment.update(TUNED if tuned else {})
    request = [function, arguments, torch.get_num_threads(), torch.initial_seed()]
    with tempfile.NamedTemporaryFile("r") as result:
        subprocess.run(
            [python, "-m", __name__, json.dumps(request), result.name],
            env=environment,
            check=True,
        )
        return json.load(result)


def _serve(request: str, result: str) -> None:
    function, arguments, threads, seed = json.loads(request)
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    module, name = function.split(".")
    value = getattr(importlib.import_module(f"equivariant.{module}"), name)(*arguments)
    Path(result).write_text(json.dumps(value))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
