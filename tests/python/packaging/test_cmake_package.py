"""What a C++ project gets from the installed package."""

import shutil
from pathlib import Path

import keyreduce
import pytest
import torch
from support.cmake_projects import build, configure
from support.processes import run

pytestmark = pytest.mark.no_kernels


def test_the_block_example(tmp_path):
    assert run(build("block", tmp_path) / "block").splitlines() == [
        "system 3 has the energy 2",
        "system 7 has the energy 5",
        "the force on atom 1 of system 7 is [-0.75, -1, -0]",
    ]


def test_only_public_symbols_are_exported():
    lines = run("nm", "-DC", "--defined-only", keyreduce.library_path).splitlines()
    names = [line.split(maxsplit=2)[2].split("(")[0] for line in lines]
    assert "keyreduce::by_key" in names
    assert [n for n in names if not n.startswith("keyreduce::") or "detail" in n] == []


def test_the_package_names_no_path_of_its_build():
    for file in Path(keyreduce.cmake_prefix_path).glob("lib/cmake/keyreduce/*"):
        assert str(Path(torch.__file__).parent) not in file.read_text()


def test_another_libtorch_is_refused(tmp_path):
    other, real = tmp_path / "libtorch", Path(torch.__file__).parent
    (other / "include/torch/headeronly").mkdir(parents=True)
    (other / "lib").symlink_to(real / "lib")
    shutil.copy(real / "include/torch/library.h", other / "include/torch")
    (other / "include/torch/headeronly/version.h").write_text(
        "".join(f"#define TORCH_VERSION_{part}\n" for part in ("MAJOR 2", "MINOR 99", "PATCH 1"))
    )
    log = configure("block", tmp_path / "build", other, keyreduce.cmake_prefix_path, succeeds=False)
    message = " ".join(log.split())
    for fragment in (f"torch {torch.__version__.split('+')[0]}", "torch 2.99.1", "Rebuild it with"):
        assert fragment in message
