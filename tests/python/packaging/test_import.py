"""Importing the package under another torch, and without a compiler."""

import pytest
import torch
from support.processes import run_python

pytestmark = pytest.mark.no_kernels


@pytest.mark.slow
def test_another_torch_names_both_versions_and_the_rebuild_command():
    source = """
        import torch

        torch.__version__ = "2.99.1"
        try:
            import keyreduce
        except ImportError as error:
            print(error)
    """
    message = run_python(source)
    built = ".".join(torch.__version__.split(".")[:2])
    for fragment in (f"torch {built}.", "torch 2.99.1", "pip install"):
        assert fragment in message


def test_import_and_run_without_a_compiler(tmp_path):
    source = """
        import sys
        import torch

        started = []
        launches = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
        sys.addaudithook(lambda event, args: event in launches and started.append(args))
        import keyreduce
        from support.scriptable_calls import all_together, arguments, small_hag, through_a_hag

        x, index = arguments(7)
        sum(map(torch.sum, all_together(x.requires_grad_(), index))).backward()
        through_a_hag(x, small_hag().tensors()).sum().backward()
        values = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
        sums = keyreduce.by_key(values, torch.tensor([5, 3, 5]), 0)[0]
        sums.sum().backward()
        print(sums.tolist(), values.grad.tolist(), started)
    """
    missing = str(tmp_path / "missing")
    output = run_python(source, PATH=str(tmp_path), CC=missing, CXX=missing)
    assert output.strip() == "[2.0, 5.0] [1.0, 1.0, 1.0] []"
