"""The `dtype` argument, and sums of bools."""

import keyreduce
import pytest
import torch
from keyreduce import Plan
from support.allocations import largest_allocation
from support.assertions import assert_same, raises
from support.reference import OPS
from support.tracing import assert_opcheck_passes, each_backend, exported, saved_and_loaded, script
from torch import Tensor

# Each reduces rows by a sorted index that names all of 3 groups.
CALLS = {
    "by_key": lambda x, i, op, dtype: keyreduce.by_key(x, i, 0, op, dtype=dtype)[0],
    "by_index": lambda x, i, op, dtype: keyreduce.by_index(x, i, 3, op, dtype=dtype),
    "by_offsets": lambda x, i, op, dtype: keyreduce.by_offsets(
        x, torch.searchsorted(i, torch.arange(4, device=i.device)), op, dtype=dtype
    ),
    "Plan.reduce": lambda x, i, op, dtype: Plan(i, 0).reduce(x, op, dtype=dtype)[0],
}
each_call = pytest.mark.parametrize("name", CALLS)
INDEX = torch.tensor([0, 0, 0, 1, 2, 2])
# In float32, 2**24 + 1 is rounded to 2**24.
ENERGIES, TOTALS = torch.tensor([2.0**24, 1, 1, 5, 2.0**30, 0.5]), [2**24 + 2, 5, 2**30 + 0.5]


@each_call
def test_float32_is_added_in_float64(name, device):
    x = ENERGIES.to(device, copy=True).requires_grad_()
    total = CALLS[name](x, INDEX.to(device), "sum", torch.float64)
    assert (total.dtype, total.tolist()) == (torch.float64, TOTALS)
    (gradient,) = torch.autograd.grad(total, x, total.new_tensor([1, 2, 3]))
    assert (gradient.dtype, gradient.tolist()) == (torch.float32, [1, 1, 1, 2, 3, 3])


@pytest.mark.parametrize("width", [1, 3, 4, 37, 132])
def test_long_and_empty_groups_of_every_width(width, device):
    x, index = torch.randn(350, width, device=device), torch.randint(2, (350,), device=device)
    expected = x.new_zeros(3, width, dtype=torch.float64).index_add_(0, index, x.double())
    expected[2] = 1e300
    actual = keyreduce.by_index(x, index, 3, empty=1e300, dtype=torch.float64)
    torch.testing.assert_close(actual, expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (torch.float32, torch.float64),
        (torch.float16, torch.float32),
        (torch.float64, torch.float32),
        (torch.int32, torch.float64),
        (torch.bool, torch.float32),
    ],
    ids=str,
)
def test_it_equals_converting_first_with_gradient_blocks_too(op, given, dtype, device):
    x, position_gradients = (9 * torch.randn(2, 6, 2, device=device)).to(given)
    index, rows = INDEX.to(device), [torch.tensor([5, 0, 0, 3, 2, 1], device=device)]
    torch.testing.assert_close(
        keyreduce.by_key(x, index, 0, op, [position_gradients], rows, dtype),
        keyreduce.by_key(x.to(dtype), index, 0, op, [position_gradients.to(dtype)], rows),
    )


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_second_derivatives_in_both_modes(op, device):
    x, index = torch.randn(6, 2, device=device), INDEX.to(device)
    torch.testing.assert_close(
        torch.func.hessian(lambda x: CALLS["by_index"](x, index, op, torch.float64).sin().sum())(x),
        torch.func.hessian(lambda x: CALLS["by_index"](x.double(), index, op, None).sin().sum())(x),
    )


@each_call
@pytest.mark.large
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_the_input_is_not_copied(name, op):
    x, index = torch.randn(3000, 64), torch.arange(3000) // 1000
    assert largest_allocation(lambda: CALLS[name](x, index, op, torch.float64)) < x.nbytes / 10


@each_call
@pytest.mark.parametrize("dtype", [None, torch.int32, torch.int64], ids=str)
def test_bools_are_counted(name, dtype, device):
    mask = torch.tensor([1, 0, 1, 0, 1, 1], dtype=torch.bool, device=device)
    counts = CALLS[name](mask, INDEX.to(device), "sum", dtype)
    assert (counts.dtype, counts.tolist()) == (dtype or torch.int64, [2, 0, 2])


@each_call
def test_errors(name):
    call = CALLS[name]
    for op in ("mean", "max"):
        with raises(TypeError, name, "values", "bool", op):
            call(INDEX.bool(), INDEX, op, None)
    with raises(TypeError, name, "dtype", "complex64"):
        call(ENERGIES, INDEX, "sum", torch.complex64)
    with raises(TypeError, name, "dtype", "got str"):
        call(ENERGIES, INDEX, "sum", "float64")
    with raises(TypeError, name, "floating-point", "int64"):
        call(ENERGIES, INDEX, "mean", torch.int64)


def all_four(x: Tensor, index: Tensor) -> list[Tensor]:
    offsets = (index[None] < torch.arange(4)[:, None]).sum(1)
    plan = Plan(index, 0).to(x.device, non_blocking=True)
    return [
        keyreduce.by_key(x, index, 0, dtype=torch.float64)[0],
        keyreduce.by_index(x, index, 3, dtype=torch.float64),
        keyreduce.by_offsets(x, offsets, dtype=torch.float64),
        plan.reduce(x, dtype=torch.float64)[0],
        keyreduce.by_index(x > 1, index, 3),
    ]


EXPECTED = [*[torch.tensor(TOTALS, dtype=torch.float64)] * 4, torch.tensor([1, 1, 1])]


@pytest.mark.no_kernels
def test_scripted_and_exported():
    assert_same(saved_and_loaded(script(all_four))(ENERGIES, INDEX), EXPECTED)
    assert_same(exported(all_four, ENERGIES, INDEX)(ENERGIES, INDEX), EXPECTED)


@each_backend
@pytest.mark.no_kernels
def test_compiled(backend):
    assert_same(torch.compile(all_four, backend=backend, fullgraph=True)(ENERGIES, INDEX), EXPECTED)


@pytest.mark.no_kernels
def test_the_operators_take_it_as_a_keyword():
    assert torch.ops.reduce.by_index(ENERGIES, INDEX, 3, dtype=torch.float64).tolist() == TOTALS
    assert torch.ops.reduce.by_index(ENERGIES, INDEX, 3, dtype=None).dtype == torch.float32
    mapping = torch.ops.reduce._group_index(INDEX, 3, False, "index")
    x = torch.randn(6, 2, requires_grad=True)
    assert_opcheck_passes(torch.ops.reduce._widening_reduce, x, *mapping, "mean", 0, torch.float64)
