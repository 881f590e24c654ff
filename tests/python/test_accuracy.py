"""Sums that a running total in the value type gets wrong."""

import pytest
import torch
from reference import Block
from support import KEYED, each_sum

pytestmark = pytest.mark.large


def total(operator, rows, value, dtype, device):
    values = torch.full((rows,), value, dtype=dtype, device=device)
    return operator.grouped(values, torch.zeros(rows, dtype=torch.int32, device=device), 1).item()


@each_sum()
def test_twenty_million_float32_ones(operator, device):
    assert total(operator, 20_000_000, 1, torch.float32, device) == 2e7


@each_sum()
def test_twenty_million_float32_tenths(operator, device):
    assert total(operator, 20_000_000, 0.1, torch.float32, device) == pytest.approx(2e6, rel=1e-5)


@each_sum()
def test_half_precision_ones_are_rounded_once(operator, device):
    assert total(operator, 100_000, 1, torch.bfloat16, device) == 99_840
    assert total(operator, 60_000, 1, torch.float16, device) == 60_000


@each_sum(["by_index", "by_offsets"])
@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("rows", [150, 255, 1000, 4096, 70_000])
@pytest.mark.parametrize("small", [0.999 * 2**-24, 1.001 * 2**-24, 0.1])
def test_small_terms_after_a_large_one_stay_within_the_bound(operator, width, rows, small, device):
    # Adding half a unit in the last place rounds the same way every time.
    values = torch.full((2 * rows, width), small, device=device)
    values[:2] = 1
    result = operator.grouped(values, torch.arange(2 * rows, device=device) % 2)
    expected = values[::2].double().sum(0).expand(2, width)
    torch.testing.assert_close(result.double(), expected, rtol=1e-5, atol=0)


@each_sum(KEYED)
def test_long_sums_of_gradient_rows_are_as_accurate(operator, device):
    rows = 1_000_000
    keys = torch.zeros(rows, 1, dtype=torch.int32, device=device)
    gradient = torch.full((rows, 3), 0.1, device=device)
    result = operator.keyed(Block(gradient[:1, 0], keys[:1], [gradient], [keys]), [0])
    assert result.gradients[0].tolist() == [pytest.approx([1e5] * 3, rel=1e-5)]
