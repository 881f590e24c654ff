"""Var, std, min and max alone, on both sides of each threshold of their folds on the CPU."""

import keyreduce
import pytest
import torch
from keyreduce import Plan
from support.allocations import allocations
from support.assertions import assert_close, assert_same, raises
from torch.autograd import grad

pytestmark = pytest.mark.large

# These are an empty group, a block of rows and its neighbours, and a group that is cut into pieces.
COUNTS = [3, 0, 1, 63, 64, 65, 0, 200, 2500, 2]
FORMULAS = {
    "var": lambda x: x.var(0, correction=0),
    "std": lambda x: x.std(0, correction=0) if len(x) > 1 else 0 * x[0],
    "min": lambda x: x.amin(0),
    "max": lambda x: x.amax(0),
}
# Each pair of widths lies around a change of tile or of instruction set. From 46 on, the fold
# prefetches. 300 columns take several tasks.
WIDTHS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 24, 25, 45, 46, 48, 49, 300]


@pytest.mark.parametrize("op", FORMULAS)
@pytest.mark.parametrize("width", WIDTHS)
def test_random_problems_on_any_number_of_threads(op, width):
    index = torch.arange(len(COUNTS)).repeat_interleave(torch.tensor(COUNTS))
    rare = [torch.float64, torch.float16, torch.bfloat16][WIDTHS.index(width) % 3]
    for dtype, ids in (torch.float32, index[torch.randperm(len(index))]), (rare, index):
        # Quarters often tie, and every type holds them.
        x = (torch.randint(-40, 40, (len(ids), width)) / 4).to(dtype).requires_grad_()
        upstream = torch.randint(-4, 5, (len(COUNTS), width)).to(dtype)
        exact = x.detach().double().requires_grad_()
        groups = [exact[ids == group] for group in range(len(COUNTS))]
        expected = torch.stack(
            [FORMULAS[op](rows) if len(rows) else exact.new_full([width], 7) for rows in groups]
        )
        (wanted,) = grad(expected, exact, upstream.double())
        runs = []
        for threads in (1, 3):
            torch.set_num_threads(threads)
            result = Plan.from_index(ids, len(COUNTS)).reduce(x, op, empty=7)[0]
            runs.append([result, *grad(result, x, upstream, retain_graph=True)])
        assert_same(runs[1], runs[0])
        assert_close(result, expected)
        assert_close(runs[0][1], wanted)
        # This backward pass stores the row weights.
        assert_close(grad(result, x, upstream, create_graph=True)[0], wanted)


@pytest.mark.parametrize("rows", [2**13, 2**13 + 1, 2_000_000])
def test_a_first_row_far_from_the_mean_costs_no_accuracy(rows):
    x = torch.full((rows, 10), 0.1)
    x[0] = torch.linspace(1234.567, -7e5, 10)
    result = keyreduce.by_offsets(x, torch.tensor([0, rows]), "var")[0]
    expected = (x[0].double() - x[1].double()).square() * (rows - 1) / rows**2
    torch.testing.assert_close(result.double(), expected, rtol=2**-23, atol=0)


def test_a_variance_that_overflows_is_infinite():
    x = torch.tensor([[1e300, 1e300], [-3e299, torch.inf], [7e298, 1]], dtype=torch.float64)
    result = keyreduce.by_offsets(x, torch.tensor([0, 3]), "var")[0]
    assert_same(result, x.new_tensor([torch.inf, torch.nan]))


@pytest.mark.parametrize("op", FORMULAS)
def test_only_the_gradient_has_the_size_of_the_input(op):
    x, plan = torch.randn(2000, 64, requires_grad=True), Plan(torch.randint(40, (2000,)), 0)
    upstream = torch.ones(len(plan.keys), 64)
    sizes = allocations(lambda: grad(plan.reduce(x, op)[0], x, upstream))
    assert [size for size in sizes if size > x.nbytes / 10] == [x.nbytes]


@pytest.mark.parametrize("op", FORMULAS)
def test_an_order_that_leaves_out_a_row_is_an_error(op):
    tensors = Plan.from_index(torch.tensor([1, 0, 1, 0]), 2).tensors()
    assert tensors[3].tolist() == [1, 3, 0, 2]
    # The sum of the rows stays the same.
    tensors[3] = torch.tensor([1, 2, 1, 2])
    x = torch.randn(4, 3, requires_grad=True)
    with raises(IndexError, "damaged", "twice"):
        grad(Plan.from_tensors(tensors).reduce(x, op)[0].sum(), x)


@pytest.mark.parametrize("op", FORMULAS)
@pytest.mark.parametrize("sizes", [(32_000, 1000, 35), (2**20, 3, 1), (180_000, 50, 6)], ids=str)
def test_the_gradient_of_many_unsorted_rows(sizes, op):
    rows, groups, width = sizes
    # Group 0 is empty, and group 1 is constant. The rows are strided, and far from 0.
    index = torch.randint(1, groups, (rows,))
    x = (1e6 + torch.randint(-40, 40, (rows, width + 1)) / 4)[:, :width]
    x[index == 1] = 0.1
    x.requires_grad_()
    plan, upstream = Plan.from_index(index, groups), torch.randn(groups, width)
    runs = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        result = plan.reduce(x, op, empty=7)[0]
        runs.append([result, *grad(result, x, upstream, retain_graph=True)])
    assert_same(runs[1], runs[0])
    assert_same(result, plan.reduce(x.detach(), op, empty=7)[0])
    # The test above compares these weights with dense autograd.
    (wanted,) = grad(result, x, upstream, create_graph=True)
    torch.testing.assert_close(runs[0][1], wanted, rtol=1e-6, atol=1e-12)
