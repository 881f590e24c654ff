"""keyreduce.scatter beside the real torch_scatter. `make test-torch-scatter` runs this."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import keyreduce.scatter
import pytest
import torch
from support.scatter_calls import FUNCTIONS, random_call, run

CALLS_PER_FUNCTION = int(os.environ.get("TORCH_SCATTER_CALLS", "300"))
# torch_scatter computes in the 16-bit types themselves, and so rounds many times.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 0.15}


@pytest.fixture(scope="module")
def calls():
    return {name: [random_call(name, i) for i in range(CALLS_PER_FUNCTION)] for name in FUNCTIONS}


@pytest.fixture(scope="module")
def peer(calls, tmp_path_factory):
    """Run all calls in a second process. They travel in a file, with their strides."""
    folder = tmp_path_factory.mktemp("torch_scatter")
    torch.save({name: list(map(tuple, own)) for name, own in calls.items()}, folder / "calls.pt")
    python = os.environ.get("TORCH_SCATTER_PYTHON", sys.executable)
    script = Path(__file__).with_name("answer.py")
    subprocess.run([python, script, folder / "calls.pt", folder / "answers.pt"], check=True)
    return torch.load(folder / "answers.pt")


def test_it_has_the_same_functions_and_parameters(peer):
    ours = {
        name: [
            (one.name, repr(one.default)) for one in inspect.signature(thing).parameters.values()
        ]
        for name in keyreduce.scatter.__all__
        if inspect.isfunction(thing := getattr(keyreduce.scatter, name))
    }
    assert ours == peer["parameters"]
    assert sorted(ours) == sorted(FUNCTIONS)


def is_known_fault(call, answer, part):
    """Say where torch_scatter gets this part of an answer wrong. The manual lists each case."""
    src, theirs = call.src, answer[part]
    if call.op == "std" and part == "gradient":
        return theirs.isnan()  # It differentiates the square root at 0.
    if call.op == "mul" and part == "gradient":
        return src == 0  # It divides the product by each factor.
    if call.op == "max" and src.dtype == torch.uint8 and part == "positions":
        # It records no position for the least number of the type.
        return answer["values"] == 0
    if call.op == "mean" and call.name.endswith("_coo") and "out" in call.keywords:
        # answer.py replaces this call by a scatter, which rounds integers down and not towards 0.
        return (theirs < 0) & (not src.is_floating_point())
    if call.op == "logsumexp" and "out" in call.keywords:
        return theirs == 0  # It loses the starting value of an empty group.
    return torch.zeros_like(theirs, dtype=torch.bool)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_random_calls_agree(name, calls, peer):
    compared = total = 0
    for seed, (call, answer) in enumerate(zip(calls[name], peer["answers"][name], strict=True)):
        results = run(getattr(keyreduce.scatter, name), call, "gradient" in answer)
        assert results.keys() == answer.keys()
        tolerance = TOLERANCES.get(call.src.dtype, 0)
        for part, theirs in answer.items():
            ours, kept = results[part], ~is_known_fault(call, answer, part)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            torch.testing.assert_close(
                ours[kept],
                theirs[kept],
                rtol=tolerance if part != "positions" else 0,
                atol=tolerance if part != "positions" else 0,
                msg=lambda text, where=(part, seed, call.src.dtype, list(call.keywords)): (
                    f"{where}: {text}"
                ),
            )
            compared, total = compared + int(kept.sum()), total + kept.numel()
    assert compared > 0.7 * total
