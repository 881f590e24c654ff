"""Installing as users do: into a new environment, from outside the checkout, with isolation.

Each environment borrows this one's torch, through links, instead of downloading it again.
"""

import re
import shutil
import sys
import tarfile
import textwrap

import keyreduce
import pytest
import torch
from support.cmake_projects import configure
from support.environments import Environment
from support.paths import ROOT
from support.processes import TOOLS, run

pytestmark = [pytest.mark.no_kernels, pytest.mark.slow]
BUILDING = TOOLS | {"KEYREDUCE_CUDA": "OFF", "SKBUILD_BUILD_DIR": "build/dev"}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    code = f"import keyreduce_backend; keyreduce_backend.build_sdist({str(folder)!r})"
    run(sys.executable, "-c", code, cwd=ROOT, env=TOOLS | {"PYTHONPATH": "python/build_backend"})
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def unpacked(sdist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


def test_from_an_sdist(sdist, tmp_path):
    environment = Environment(tmp_path, BUILDING)
    assert f"at {environment.packages / 'torch'}" in environment.pip("install", "-v", sdist)
    environment.check()


def test_from_git(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("the sources are no git checkout")
    environment = Environment(tmp_path, BUILDING)
    environment.pip("install", f"git+{ROOT.as_uri()}")
    environment.check()


def test_with_cmake_alone(unpacked, tmp_path):
    folder, prefix = unpacked / "build/alone", tmp_path / "prefix"
    torch_folder = f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
    run("cmake", "-S", unpacked, "-B", folder, "-G", "Ninja", torch_folder, env=BUILDING)
    run("cmake", "--build", folder)
    run("cmake", "--install", folder, "--prefix", prefix)
    configure("block", tmp_path / "block", prefix)
    run("cmake", "--build", tmp_path / "block")
    assert "system 7 has the energy 5" in run(tmp_path / "block/block")


def test_the_oldest_cmake_configures_cuda(unpacked, tmp_path):
    """pip takes the system's CMake wherever that is new enough."""
    if not keyreduce.build_info().cuda_architectures:
        pytest.skip("needs nvcc and a CUDA build of torch")
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path, "cmake==3.25.0")
    options = "-DKEYREDUCE_CUDA=ON", f"-DPython_EXECUTABLE={sys.executable}"
    run(tmp_path / "cmake/data/bin/cmake", "-S", unpacked, "-B", tmp_path / "build", *options)
    commands = (tmp_path / "build/compile_commands.json").read_text()
    assert re.search(r"-std=c\+\+20 .*spmm/cuda/kernels\.cu", commands)


def test_from_a_wheel(unpacked, tmp_path):
    Environment(tmp_path / "builder", BUILDING).pip("wheel", "--no-deps", "-w", tmp_path, unpacked)
    shutil.rmtree(tmp_path / "builder")
    environment = Environment(tmp_path / "user", BUILDING)
    environment.pip("install", *tmp_path.glob("*.whl"))
    environment.check()

    (metadata,) = environment.packages.glob("keyreduce-*.dist-info/METADATA")
    major, minor = torch.__version__.split(".")[:2]
    assert f"Requires-Dist: torch=={major}.{minor}.*" in metadata.read_text()
    assert (environment.packages / "keyreduce/py.typed").exists()
    configure("block", tmp_path / "block", environment.packages / "keyreduce")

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
    refusal = environment.run(textwrap.dedent(code))
    assert "[] keyreduce: this build has no CUDA support" in refusal
    assert "KEYREDUCE_CUDA=ON pip install" in refusal
