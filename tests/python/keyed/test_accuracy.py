"""Sums that a running total in the value type gets wrong."""

import pytest
import torch
from support.entry_points import KEYED, each_sum
from support.reference import Block

pytestmark = pytest.mark.large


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
