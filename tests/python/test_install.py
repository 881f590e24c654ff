"""`pip install .` as a user runs it, with build isolation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_pip_builds_against_the_installed_torch(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-v",
        "--no-deps",
        "--target",
        tmp_path,
        ROOT,
    ]
    build = subprocess.run(command, capture_output=True, text=True, check=False)
    log = build.stdout + build.stderr
    assert build.returncode == 0, log
    assert f"at {Path(torch.__file__).parent}" in log

    (metadata,) = tmp_path.glob("keyreduce-*.dist-info/METADATA")
    major, minor = torch.__version__.split(".")[:2]
    assert f"Requires-Dist: torch=={major}.{minor}.*" in metadata.read_text()
    assert (tmp_path / "keyreduce/py.typed").exists()
    assert (tmp_path / "keyreduce/include/keyreduce/keyreduce.hpp").exists()

    code = (
        "import torch, keyreduce; "
        "print(keyreduce.__file__, keyreduce.by_key(torch.ones(2), torch.tensor([5, 5]), 0)[0])"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": str(tmp_path)}, text=True
    )
    assert printed.split() == [str(tmp_path / "keyreduce/__init__.py"), "tensor([2.])"]
