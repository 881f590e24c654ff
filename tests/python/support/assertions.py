"""Comparisons of results, and checks of error messages."""

import contextlib

import pytest
import torch

from support import reference
from support.inputs import floats_of
from support.reference import Block


def assert_same(actual, expected):
    """Require equal shapes, types and elements, through any nesting of lists."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def assert_close(actual, expected):
    """Allow for accumulating in float32 or float64, and for rounding the result once."""
    if not actual.is_floating_point():
        assert_same(actual.long(), torch.as_tensor(expected))
        return
    expected = torch.as_tensor(expected, dtype=torch.float64).detach().cpu()
    finite = expected[expected.isfinite()].abs()
    scale = max(1.0, finite.max().item()) if finite.numel() else 1.0
    torch.testing.assert_close(
        reference.widened(actual.detach()),
        expected,
        rtol=torch.finfo(actual.dtype).eps / 2,
        atol=scale * (1e-13 if actual.dtype == torch.float64 else 1e-5),
        equal_nan=True,
    )


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def assert_near(actual, expected, tolerance):
    """Each tensor may be off by `tolerance` times the largest element that is expected in it."""
    for got, wanted in zip(actual, expected, strict=True):
        margin = tolerance * wanted.abs().max().item()
        torch.testing.assert_close(got, wanted, rtol=0, atol=margin)


def assert_block_close(actual, expected):
    actual = Block(*actual)
    assert_same([actual.keys, *actual.gradient_keys], [expected.keys, *expected.gradient_keys])
    assert_all_close(floats_of(actual), floats_of(expected))


@contextlib.contextmanager
def raises(kind, *fragments):
    """Require this error, with every fragment in its message."""
    with pytest.raises(kind) as caught:
        yield
    message = str(caught.value)
    assert [str(part) for part in fragments if str(part) not in message] == [], message
