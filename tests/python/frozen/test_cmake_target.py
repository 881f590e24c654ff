"""A C++ program finds `keyreduce::runtime` in the installed package."""

import keyreduce_runtime
import pytest
from support.cmake_projects import configure
from support.frozen import STORED, edited
from support.processes import run

pytestmark = pytest.mark.no_kernels


def test_the_example_relaxes_a_structure_without_torch(tmp_path):
    def soften(_, tensors):
        """The stored potential has random weights. Its repulsion alone keeps silicon in place."""
        tensors["energy.scales"][:] = 1e-3

    configure("relax", tmp_path, keyreduce_runtime.cmake_prefix_path)
    run("cmake", "--build", tmp_path)
    linked = run("ldd", tmp_path / "relax")
    assert "libkeyreduce_runtime" in linked
    assert [name for name in ("libtorch", "libc10", "libpython") if name in linked] == []

    (tmp_path / "model").write_bytes(edited(STORED.read_bytes(), soften))
    title, *steps = run(tmp_path / "relax", tmp_path / "model").splitlines()
    assert title == "63 atoms, with a NequIP of 4 layers"
    first, last = ([float(step.split()[at]) for at in (2, -1)] for step in (steps[0], steps[-1]))
    assert last[0] < first[0]
    assert last[1] < 0.01 < first[1]
    assert "not a safetensors file" in run(tmp_path / "relax", __file__, succeeds=False)
