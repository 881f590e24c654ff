"""Zero rows, zero width and groups without rows."""

import keyreduce
import pytest
import torch
from support import reference
from support.assertions import assert_same, raises
from support.entry_points import FIXED_SIZE, KEYED, each_op, each_operator, each_sum
from support.inputs import INT64_MAX, INT64_MIN, floats_of, random_block, random_values


def assert_backward_gives_zeros(outputs, inputs):
    derivatives = torch.autograd.grad(sum(output.sum() for output in outputs), inputs)
    assert_same(derivatives, [torch.zeros_like(tensor) for tensor in inputs])


@each_operator()
@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 0), (4, 0), (4, 2, 0, 3)], ids=str)
def test_values_without_elements(operator, shape, device):
    values = random_values(*shape, device=device).requires_grad_()
    index = [1, 0, 1, 0][: shape[0]]
    operator.check_grouped(values, index)
    assert_backward_gives_zeros([operator.grouped(values, index)], [values])


@each_operator(KEYED)
@pytest.mark.parametrize(("rows", "shape"), [(0, (2,)), (5, (0,)), (0, (0,))], ids=str)
def test_block_without_elements(operator, rows, shape, device):
    block = random_block(rows, shape, device=device)
    inputs = [tensor.requires_grad_() for tensor in floats_of(block)]
    operator.check_keyed(block, [0])
    assert_backward_gives_zeros(floats_of(operator.keyed(block, [0])), inputs)


@each_operator(KEYED)
def test_gradient_block_without_rows(operator, device):
    block = random_block(device=device)
    block.gradients[0] = block.gradients[0][:0].requires_grad_()
    block.gradient_keys[0] = block.gradient_keys[0][:0]
    operator.check_keyed(block, [0])
    assert_backward_gives_zeros(operator.keyed(block, [0]).gradients[:1], block.gradients[:1])


@each_operator(FIXED_SIZE)
@pytest.mark.parametrize("empty", [0, -7, 2.5, torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("index", [[], [1, 1, 4], [4, 1, 1]], ids=str)
def test_groups_without_rows_hold_empty(operator, empty, index, device):
    for dtype in reference.FLOAT_TYPES:
        for shape in [(), (19,)]:
            values = random_values(len(index), *shape, dtype=dtype, device=device)
            operator.check_grouped(values, index, 7, empty=empty)


@each_operator(FIXED_SIZE)
def test_empty_is_zero_by_default(operator, device):
    assert operator.grouped(random_values(1, device=device), [1], 3)[::2].tolist() == [0, 0]


@each_sum(FIXED_SIZE)
def test_zero_and_infinite_sums_are_not_mistaken_for_empty(operator, device):
    values = torch.tensor([1, -1, torch.inf], device=device)
    assert operator.grouped(values, [0, 0, 2], 3, empty=5).tolist() == [0, 5, torch.inf]


@each_sum(FIXED_SIZE)
@pytest.mark.parametrize("empty", [INT64_MIN, INT64_MAX, 2**53 + 1])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_integer_empty_is_exact(operator, empty, dtype, device):
    values = torch.tensor([3], dtype=dtype, device=device)
    assert operator.grouped(values, [1], empty=empty).tolist() == [empty, 3]


@each_sum(FIXED_SIZE)
@pytest.mark.parametrize(
    ("dtype", "empty"),
    [
        (torch.int64, 0.5),
        (torch.int64, torch.nan),
        (torch.int64, 2**63),
        (torch.int64, 2**64),
        (torch.float16, 1e6),
    ],
    ids=str,
)
def test_empty_that_the_result_cannot_hold_is_an_error(operator, dtype, empty, device):
    with raises(ValueError, operator.name, "empty", str(dtype)[6:]):
        operator.grouped(torch.ones(1, dtype=dtype, device=device), [1], empty=empty)


@each_operator(FIXED_SIZE)
def test_empty_has_no_derivative(operator, device):
    values = random_values(3, 2, device=device)

    def function(x):
        return operator.grouped(x, [1, 1, 1], 3, empty=5)

    _, tangent = torch.func.jvp(function, (values,), (torch.ones_like(values),))
    assert tangent[::2].tolist() == [[0, 0], [0, 0]]


@each_op
def test_single_offset_means_no_groups(op, device):
    offsets = torch.tensor([0], device=device)
    assert keyreduce.by_offsets(torch.ones(0, 3, device=device), offsets, op).shape == (0, 3)
