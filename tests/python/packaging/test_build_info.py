"""What a build says of itself, and how it chooses its CUDA architectures."""

import os
import shutil
import subprocess

import keyreduce
import pytest
import torch
from support.paths import ROOT
from support.tracing import script

pytestmark = pytest.mark.no_kernels


def test_versions_and_instruction_set():
    info = keyreduce.build_info()
    assert info.version == keyreduce.__version__
    assert info.torch_version.split(".")[:2] == torch.__version__.split(".")[:2]
    assert info.cpu_instruction_set in ("baseline", "avx2", "avx512")
    assert tuple(script(keyreduce.build_info)()) == info


def test_threads_follow_torch():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    threads = keyreduce.build_info().threads
    torch.set_num_threads(before)
    assert threads == 3


def test_cuda_is_built_where_it_can_be():
    if "KEYREDUCE_CUDA" in os.environ or not (shutil.which("nvcc") and torch.version.cuda):
        pytest.skip("needs nvcc and a CUDA build of torch, with the choice left to the build")
    architectures = keyreduce.build_info().cuda_architectures
    assert architectures
    if (asked := os.environ.get("TORCH_CUDA_ARCH_LIST", "")).replace(".", "").isdigit():
        assert architectures == [asked]


def parse_architectures(text, folder):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    (folder / "parse.cmake").write_text(
        f'include("{ROOT}/cmake/CudaArchitectures.cmake")\n'
        f'keyreduce_parse_architectures(result "{text}")\nmessage("${{result}}")\n'
    )
    command = ["cmake", "-P", folder / "parse.cmake"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr.strip()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("8.0 9.0+PTX", "80-real;90"),
        ("8.6;9.0a;8.6", "86-real;90a-real"),
        ("Ampere 12.0", "80-real;86;120-real"),
    ],
)
def test_torch_architecture_lists(text, expected, tmp_path):
    assert parse_architectures(text, tmp_path) == expected


def test_malformed_architecture_list(tmp_path):
    message = parse_architectures("8.0 sm_90", tmp_path)
    assert "TORCH_CUDA_ARCH_LIST" in message
    assert "'sm_90'" in message
