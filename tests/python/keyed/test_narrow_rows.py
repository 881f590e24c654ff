"""The CPU's routes for narrow rows, on both sides of each threshold of reduce/cpu/routes.hpp."""

import math
import random

import keyreduce
import pytest
import torch
from support import reference
from support.allocations import largest_allocation
from support.assertions import assert_close, assert_same, raises
from support.inputs import offsets_of, random_values

pytestmark = pytest.mark.large

# Each entry is (rows, groups, width).
SIZES = {
    "widest narrow row": (300, 20, 8),
    "narrowest sorted row": (300, 20, 9),
    "in place": (199, 100, 1),
    "not in place": (200, 100, 1),
    "hashed": (255, 4096, 2),
    "too many rows to hash": (256, 4096, 2),
    "too few groups to hash": (255, 4095, 1),
    "one piece": (32_767, 50, 1),
    "two pieces": (32_768, 50, 1),
    "two pieces of many groups": (33_000, 33_000, 1),
    "too many groups for pieces": (33_000, 33_001, 1),
    "most pieces": (140_000, 3, 8),
}
each_size = pytest.mark.parametrize(("rows", "groups", "width"), SIZES.values(), ids=list(SIZES))


def some_index(rng, rows, groups):
    """Give ids of at most 60 distinct groups, which keeps the naive loop quick."""
    occupied = torch.tensor([0, groups - 1, *rng.choices(range(groups), k=rng.choice([1, 58]))])
    index = occupied[torch.randint(len(occupied), (rows,))]
    ordered = rng.choice([0, rows // 2, rows])
    index[:ordered] = index[:ordered].sort().values
    return index.to(rng.choice([torch.int32, torch.int64]))


@each_size
@pytest.mark.parametrize("op", ["sum", "mean", "min", "max"])
def test_random_problems_on_any_number_of_threads(rows, groups, width, op):
    rng = random.Random(f"{rows} {groups} {width} {op}")
    types = reference.value_types(op)
    for dtype in types if rows < 1000 else [torch.float32, rng.choice(types)]:
        values, index = random_values(rows, width, dtype=dtype), some_index(rng, rows, groups)
        empty = 0 if dtype == torch.float32 else rng.choice([0, 7])
        occupied, numbers = index.unique(return_inverse=True)
        reduced = reference.by_index(values, numbers, len(occupied), op)
        expected = reduced.new_full((groups, width), empty).index_put((occupied,), reduced)
        results = []
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            results.append(keyreduce.by_index(values, index, groups, op, empty))
        assert_close(results[0], expected)
        assert_same(results[1:], [results[0]] * 2)
        assert_close(keyreduce.Plan(index, 0).reduce(values, op)[0], reduced)


@each_size
@pytest.mark.parametrize("bad", [-1, None, 2**32], ids=["negative", "one too large", "2**32"])
def test_a_bad_id_is_named(rows, groups, width, bad):
    index = torch.randint(groups, (rows,))
    index[-2] = groups if bad is None else bad
    for op in "sum", "max":
        with raises(IndexError, "by_index: index", f"got {index[-2]} at position {rows - 2}"):
            keyreduce.by_index(torch.ones(rows, width), index, groups, op)


@pytest.mark.parametrize("groups", [2, 100_000, 2_000_000], ids=["pieces", "in place", "sparse"])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 2e-14)])
@pytest.mark.parametrize("empty", [0, 1])
@pytest.mark.parametrize("order", ["runs", "alternating"])
def test_a_long_group_loses_no_accuracy(groups, dtype, bound, empty, order):
    rows = 100_000
    index = torch.arange(rows) % 2 if order == "alternating" else torch.arange(rows) * 2 // rows
    # Adding about half a unit in the last place rounds the same way every time.
    for small in 0.499 * torch.finfo(dtype).eps, 0.501 * torch.finfo(dtype).eps, 0.1:
        values = torch.full((rows,), small, dtype=dtype)
        values[0] = 1
        result = keyreduce.by_index(values, index, groups, empty=empty)[0].item()
        assert result == pytest.approx(math.fsum(values[index == 0].tolist()), rel=bound, abs=0)


@pytest.mark.parametrize("groups", [4, 100], ids=["accumulators", "in place"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_correction_does_not_spoil_an_infinite_sum(groups, dtype):
    inf = math.inf
    values = torch.tensor([inf, 1, 1e30, 1, -inf, inf, -inf, math.nan, 1], dtype=dtype)
    result = keyreduce.by_index(values, torch.tensor([0, 0, 1, 1, 1, 2, 2, 3, 3]), groups)
    assert_same(result[:4], torch.tensor([inf, -inf, math.nan, math.nan], dtype=dtype))


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [64 * 200 - 1, 64 * 200, 100_000])
def test_long_groups_of_one_column(op, dtype, rows):
    counts = torch.tensor([*range(70), 127, 128, 129, 4095, 4096, *[0] * 125])
    counts[-2] = rows - counts.sum()
    index = torch.repeat_interleave(counts)
    values = random_values(rows, dtype=dtype) + (1000 if op == "std" else 0)
    results = []
    for threads in (1, 2, 7):
        torch.set_num_threads(threads)
        results.append(keyreduce.by_offsets(values, offsets_of(index, 200), op, empty=3))
    assert_close(results[0], reference.by_index(values, index, 200, op, empty=3))
    assert_same(results[1:], [results[0]] * 2)


def test_narrow_rows_are_not_sorted():
    values, index = torch.ones(50_000, 3), torch.randint(10, (50_000,))
    assert largest_allocation(lambda: keyreduce.by_index(values, index, 10)) < 1000


def test_the_index_may_be_edited_before_the_backward_pass():
    values, index = torch.ones(3, requires_grad=True), torch.tensor([1, 0, 1])
    result = keyreduce.by_index(values, index, 2)
    index.zero_()
    assert torch.autograd.grad(result, values, torch.tensor([1.0, 2.0]))[0].tolist() == [2, 1, 2]


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("groups", [1, 10, 2**16, 2**16 + 1])
@pytest.mark.parametrize("shape", [(100,), (100, 2, 4), (100, 9), (100, 0)], ids=str)
def test_the_short_cut_for_small_calls_changes_no_bit(shape, groups, op):
    values, index = torch.randn(shape), torch.randint(groups, shape[:1], dtype=torch.int32)
    # Naming the type of the result rules out the short cut.
    expected = keyreduce.by_index(values, index, groups, op, dtype=torch.float32)
    assert keyreduce.by_index(values, index, groups, op).equal(expected)
    assert keyreduce.by_index(values.neg()._neg_view(), index, groups, op).equal(expected)
