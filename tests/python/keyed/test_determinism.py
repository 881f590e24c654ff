"""The same bits on every run and at every thread count, forward and backward."""

import pytest
import torch
from support.entry_points import each_operator
from support.inputs import KEY_PATTERNS, dense_index, floats_of, random_values, with_gradients

pytestmark = pytest.mark.large


def assert_same_bits_at_any_thread_count(function, inputs):
    """`function` gives float outputs and key tables."""
    runs, upstream = [], None
    for threads in (1, 2, 7, 7):
        torch.set_num_threads(threads)
        outputs, tables = function()
        upstream = upstream or [torch.randn_like(output) for output in outputs]
        tensors = [*outputs, *tables, *torch.autograd.grad(outputs, inputs, upstream)]
        runs.append([tensor.detach().cpu().numpy().tobytes() for tensor in tensors])
    assert [run == runs[0] for run in runs] == [True] * len(runs)


@each_operator(["by_index", "by_offsets"])
@pytest.mark.parametrize("pattern", ["four_huge_groups", "many_tiny_groups", "giant_among_dwarfs"])
@pytest.mark.parametrize(
    ("rows", "width", "dtype"),
    [(300_000, 1, torch.float32), (40_000, 13, torch.float64), (400, 2500, torch.float32)],
    ids=str,
)
def test_values(operator, pattern, rows, width, dtype, device):
    index = dense_index(KEY_PATTERNS[pattern](rows)).to(device)
    if operator.name == "by_offsets":
        index = index.sort().values
    values = random_values(rows, width, dtype=dtype, device=device).requires_grad_()
    assert_same_bits_at_any_thread_count(lambda: ([operator.grouped(values, index)], []), [values])


@each_operator(["by_key"])
@pytest.mark.parametrize("pattern", ["sorted", "tiny_range", "full_range", "giant_among_dwarfs"])
def test_grouping_and_gradient_blocks(operator, pattern, device):
    rows = 120_000
    keys = KEY_PATTERNS[pattern](rows).to(device)
    block = with_gradients(random_values(rows, dtype=torch.float32, device=device), keys)
    inputs = [tensor.requires_grad_() for tensor in floats_of(block)]

    def function():
        result = operator.keyed(block, [0])
        return floats_of(result), [result.keys, *result.gradient_keys]

    assert_same_bits_at_any_thread_count(function, inputs)
