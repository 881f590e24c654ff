"""One wheel serves several versions of torch, without a compiler. `make test-wheel` runs this."""

import os
import shutil
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.cmake_projects import configure
from support.environments import Environment
from support.paths import ROOT
from support.processes import TOOLS, run

# One interpreter for each version of torch. Those versions must leave out `ABSENT`.
PYTHONS = [Path(one).absolute() for one in os.environ["KEYREDUCE_WHEEL_PYTHONS"].split()]
ABSENT = "2.11"
SCRIPT = ROOT / "scripts/wheel"


def torch_of(python):
    version = run(python, "-c", "from importlib.metadata import version; print(version('torch'))")
    return ".".join(version.split(".")[:2])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(SCRIPT, *PYTHONS, env=TOOLS | {"DIST": str(folder)})
    (file,) = folder.iterdir()
    return file


@pytest.fixture(scope="module", params=PYTHONS, ids=torch_of)
def installed(request, wheel, tmp_path_factory):
    """An environment with nothing on its PATH, into which pip has installed the wheel."""
    folder = tmp_path_factory.mktemp("user")
    environment = Environment(folder, {"PATH": str(folder / "empty")}, request.param)
    environment.pip("install", "--no-index", wheel)
    return environment


def test_it_holds_one_library_per_torch_and_requires_just_those(wheel):
    versions = [torch_of(python) for python in PYTHONS]
    assert len(versions) > 1
    assert "-py3-none-manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA")))
    assert {name for name in names if ".so" in name} == {
        f"keyreduce/lib/torch-{version}/libkeyreduce.so" for version in versions
    } | {"keyreduce/lib/libkeyreduce_runtime.so", "keyreduce/lib/libvesin.so"}
    required = map(Requirement, message_from_bytes(metadata).get_all("Requires-Dist"))
    (torch,) = (one for one in required if one.name == "torch")
    admitted = {f"2.{minor}" for minor in range(40) if f"2.{minor}.1+cpu" in torch.specifier}
    assert admitted == set(versions)


def test_the_readme_runs(installed):
    installed.check(f"lib/torch-{torch_of(installed.python)}/libkeyreduce.so")


def test_the_library_finds_its_torch_without_python(installed):
    """An engine that preloads the library relies on this."""
    version = torch_of(installed.python)
    library = installed.packages / f"keyreduce/lib/torch-{version}/libkeyreduce.so"
    found = dict(line.split()[0:3:2] for line in run("ldd", library).splitlines() if "=>" in line)
    for name in ("libtorch_cpu.so", "libc10.so", "libgomp.so.1"):
        assert Path(found[name]).samefile(installed.packages / "torch/lib" / name)


def test_cmake_links_the_library_of_that_torch(installed, tmp_path):
    prefix = installed.run("import keyreduce; print(keyreduce.cmake_prefix_path)").strip()
    configure("block", tmp_path, prefix)
    run("cmake", "--build", tmp_path)
    assert "system 7 has the energy 5" in run(tmp_path / "block")
    assert f"torch-{torch_of(installed.python)}/libkeyreduce.so" in run("ldd", tmp_path / "block")


def test_another_torch_is_told_what_to_do(installed):
    message = installed.run(
        f"import torch\ntorch.__version__ = '{ABSENT}.0'\n"
        "try:\n    import keyreduce\nexcept ImportError as error:\n    print(error)"
    )
    versions = sorted(map(torch_of, PYTHONS))
    for fragment in (", ".join(versions), f"torch {ABSENT}.0", f"'torch=={versions[-1]}.*'"):
        assert fragment in message
    assert "Rebuild it for this torch: pip install" in message


@pytest.mark.parametrize(
    ("pythons", "message"),
    [
        ([], "name one Python"),
        ([PYTHONS[0]] * 2, "is given twice"),
        ([shutil.which("false")], "is not a Python that has torch"),
    ],
)
def test_bad_arguments_are_refused(pythons, message):
    assert message in run(SCRIPT, *pythons, succeeds=False)
