"""`pip install .` as a user runs it, with build isolation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import run_python

pytestmark = pytest.mark.no_kernels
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
    build = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"KEYREDUCE_CUDA": "OFF"},
    )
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

    # A tensor that only claims to be on a GPU is enough to reach the refusal.
    code = """
        import keyreduce, torch
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.utils._mode_utils import no_dispatch

        with FakeTensorMode():
            offsets = torch.empty(2, dtype=torch.int64, device="cuda")
        try:
            with no_dispatch():
                torch.ops.reduce._checked_offsets(offsets, 0, "offsets")
        except ValueError as error:
            print(keyreduce.build_info().cuda_architectures, error)
    """
    refusal = run_python(code, PYTHONPATH=str(tmp_path))
    assert refusal.startswith("[] keyreduce: this build has no CUDA support")
    assert "KEYREDUCE_CUDA=ON pip install" in refusal
