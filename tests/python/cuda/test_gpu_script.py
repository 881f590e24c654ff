"""scripts/gpu, rehearsed on a copy of itself whose tests have planted faults."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from support.paths import ROOT

pytestmark = pytest.mark.no_kernels

CONFTEST = """
import pytest

@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
"""
PASSING = "def test_passing(device): assert device == 'cpu'\n"
FAILING = "def test_failing(device): assert 'planted' == 'fault'\n"
# The script names these test files, so their stand-ins must lie in the same folders.
FOLDERS = {"test_step": "cuda", "test_streams": "cuda", "test_scale": "keyed"}


class Project:
    """The script, with a stand-in for the library that its build stage installs."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(ROOT / "scripts", root / "scripts")
        (root / "build/gpu/site/keyreduce").mkdir(parents=True)
        for folder in FOLDERS.values():
            (root / "tests/python" / folder).mkdir(parents=True, exist_ok=True)
        (root / "pytest.ini").write_text("[pytest]\ntestpaths = tests\nmarkers = gpu\n  slow\n")
        self.add(conftest=CONFTEST)

    def add(self, **files):
        for name, source in files.items():
            folder = self.root / "tests/python" / FOLDERS.get(name, "")
            (folder / f"{name}.py").write_text(textwrap.dedent(source))

    def build_by(self, commands):
        """Return a `PATH` whose `cmake` runs these commands, and makes the library's folder."""
        cmake = self.root / "cmake"
        cmake.write_text(f"#!/bin/sh\n{commands}\nmkdir -p build/gpu/site/keyreduce\n")
        cmake.chmod(0o755)
        return f"{self.root}:{os.environ['PATH']}"

    def rehearse(self, *arguments, workers=1, **environment):
        environment |= {"PYTHON": sys.executable, "WORKERS": str(workers), "OUT": "logs"}
        return subprocess.run(
            [self.root / "scripts/gpu", "--rehearse", *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    def outcomes(self):
        lines = (self.root / "logs/summary.log").read_text().replace(",", "").splitlines()
        return [" ".join(line.split()[:2]) for line in lines]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_the_test_files_that_the_script_names_exist():
    named = re.findall(r"tests/python/\S+\.py", (ROOT / "scripts/gpu").read_text())
    assert named
    assert [path for path in named if not (ROOT / path).is_file()] == []


def test_a_stage_runs_after_a_failed_one_whose_output_is_already_kept(project):
    project.add(
        test_streams=FAILING,
        test_later="""
        def test_logs(device):
            assert "streams: FAILED" in open("logs/summary.log").read()
            assert "'planted' == 'fault'" in open("logs/gpu.log").read()
        """,
    )
    assert project.rehearse("streams", "tests", "memcheck").returncode == 1
    assert project.outcomes() == ["streams: FAILED", "tests: rehearsed", "memcheck: skipped"]


def test_no_stage_passes_on_the_library_from_before_a_failed_build(project):
    project.add(test_one=PASSING)
    assert "There is no library" in project.rehearse("build", "tests").stdout
    assert project.outcomes() == ["build: FAILED", "tests: FAILED"]


@pytest.mark.parametrize(("package", "status"), [("not_installed", 0), ("keyreduce.missing", 1)])
def test_a_file_that_needs_a_missing_package_is_skipped(package, status, project):
    project.add(test_one=PASSING, test_other=f"import {package}")
    result = project.rehearse("tests")
    assert result.returncode == status
    assert "1 passed" in result.stdout
    assert ("test_other.py needs" in result.stdout) == (status == 0)


def test_a_stage_that_only_skips_has_failed(project):
    project.add(test_one="import pytest\ndef test_skipping(device): pytest.skip('planted')")
    assert "No test passed" in project.rehearse("tests").stdout
    assert project.outcomes() == ["tests: FAILED"]


@pytest.mark.parametrize("arguments", [["test"], [""], ["--seconds"], ["--seconds", "1m"]], ids=str)
def test_bad_arguments_are_refused(arguments, project):
    result = project.rehearse(*arguments)
    assert result.returncode == 2
    assert "choose from build" in result.stderr or "positive integer" in result.stderr


@pytest.mark.slow
def test_all_stages_run_by_default_and_each_takes_its_own_tests(project):
    test = "def test_{}(device): open('logs/ran', 'a').write('{} ')\n".format
    slow = "import pytest\n@pytest.mark.slow\n"
    project.add(
        test_step=test("forces", "step"),
        test_streams=test("stream", "streams"),
        test_scale=slow + test("output_above", "scale"),
        test_others=test("sum", "tests")
        + test("distributed", "nccl")
        + slow
        + test("compiled_fixed_size_inductor", "inductor"),
    )
    project.rehearse(PATH=project.build_by(""))
    ran = (project.root / "logs/ran").read_text().split()
    assert ran == ["step", "streams", "tests", "inductor", "scale", "nccl"]


def test_a_build_that_hangs_is_stopped(project):
    output = project.rehearse("--seconds", "2", "build", PATH=project.build_by("exec sleep 200"))
    assert "build: FAILED, stopped after" in output.stdout


@pytest.mark.slow
def test_each_stage_gets_the_time_that_the_build_has_left(project):
    hanging = "import time\ndef test_hanging(device): time.sleep(200)"
    project.add(test_streams=hanging, test_one=hanging)
    path = project.build_by('[ "$1" != --build ] || sleep 5')
    output = project.rehearse("--seconds", "10", "build", "streams", "tests", PATH=path).stdout
    limits = re.findall(r"limit of (\d+) s", output.partition("== summary")[2])
    assert len(limits) == 2
    assert 0 < int(limits[0]) == int(limits[1]) <= 5


@pytest.mark.slow
def test_failures_are_printed_when_the_time_runs_out(project):
    project.add(test_one=FAILING + "import time\ndef test_hanging(device): time.sleep(200)")
    output = project.rehearse("--seconds", "10", "tests").stdout
    assert "= FAILURES =" in output
    assert "tests: FAILED, stopped after" in output


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_device_fault_fails_no_later_test(workers, project):
    """A process without workers stops. Otherwise a new worker runs the rest."""
    pytest.importorskip("xdist", reason="needs pytest-xdist")
    project.add(
        test_one="""
        import torch

        def broken():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        def test_faulting(device):
            torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, broken

        def test_later(device):
            assert torch.cuda.synchronize is not broken
        """
    )
    result = project.rehearse("tests", workers=workers)
    assert result.returncode == 1
    assert "FAILED tests/python/test_one.py::test_faulting" in result.stdout
    assert "test_later" not in result.stdout
    assert ("2 passed" in result.stdout) == (workers == 1)


def test_the_tests_are_shared_among_the_workers(project):
    pytest.importorskip("xdist", reason="needs pytest-xdist")
    test = "def test_{}(device, worker_id): open('logs/' + worker_id, 'w').close()\n"
    project.add(test_many="".join(map(test.format, range(8))))
    assert project.rehearse("tests", workers=2).returncode == 0
    assert sorted(path.name for path in project.root.glob("logs/gw*")) == ["gw0", "gw1"]


def run_in_the_checkout(*arguments, **environment):
    options = {"cwd": ROOT, "env": os.environ | environment, "text": True}
    return subprocess.check_output([sys.executable, *arguments], **options)


@pytest.mark.slow
def test_a_hard_case_in_one_process_needs_no_network():
    case = "tests/python/contracts/test_hard_cases.py::test_backward_twice[by_key-sum-cpu]"
    assert "1 passed" in run_in_the_checkout("-m", "pytest", case, GLOO_SOCKET_IFNAME="absent")


@pytest.mark.slow
def test_the_stages_for_inductor_large_tensors_and_nccl_have_gpu_cases():
    options = "--collect-only", "-q", "-p", "gpu_plugin"
    path = os.pathsep.join([str(ROOT / "scripts"), *sys.path])
    cases = run_in_the_checkout("-m", "pytest", *options, PYTHONPATH=path).splitlines()
    for word in ("inductor", "above_two_to_the_31", "distributed"):
        selected = [case for case in cases if word in case and "::" in case]
        assert selected
        assert all("cuda" in case for case in selected)


@pytest.mark.slow
def test_the_benchmarks_have_the_peers_that_a_gpu_user_would_take():
    options = "--device", "cpu", "--scale", "0.005", "--seconds", "0"
    output = run_in_the_checkout("benchmarks/gpu.py", *options, OMP_NUM_THREADS="1")
    peers = "index_add_", "deterministic", "sparse.mm", "e3nn", "scatter_reduce"
    for word in (
        *peers,
        "gsddmm",
        "narrow",
        "one long group",
        "softmax",
        "contract",
        "radial table",
        "whole step",
    ):
        assert word in output
