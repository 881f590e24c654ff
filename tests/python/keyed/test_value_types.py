"""Value types, their results, and autocast."""

import pytest
import torch
from support import reference
from support.assertions import assert_block_close, assert_close, raises
from support.entry_points import KEYED, each_operator, each_sum
from support.inputs import (
    INT64_MAX,
    INT64_MIN,
    floats_of,
    random_block,
    random_index,
    random_values,
    with_floats,
)


@each_operator()
def test_every_value_type_gives_its_result_type(operator, device):
    for dtype in reference.value_types(operator.op):
        values = random_values(40, 5, dtype=dtype, device=device)
        operator.check_grouped(values, random_index(40, 6, device))


@each_operator(KEYED)
def test_gradient_blocks_take_every_value_type(operator, device):
    for dtype in reference.value_types("sum") if operator.op == "sum" else reference.FLOAT_TYPES:
        operator.check_keyed(random_block(dtype=dtype, device=device), [0])


@each_sum()
def test_int32_sums_do_not_overflow(operator, device):
    values = torch.tensor([2**31 - 1, -(2**31)] * 3, dtype=torch.int32, device=device)
    assert operator.grouped(values, [0, 1] * 3).tolist() == [3 * (2**31 - 1), -3 * 2**31]


@each_sum()
def test_int64_sums_are_exact_and_wrap_around_like_torch(operator, device):
    values = torch.tensor([2**53, 1, INT64_MAX, 1, INT64_MIN, -1], device=device)
    assert operator.grouped(values, [0, 0, 1, 1, 2, 2]).tolist() == [
        2**53 + 1,
        INT64_MIN,
        INT64_MAX,
    ]


@each_sum()
@pytest.mark.parametrize("width", [1, 35])
def test_float16_partial_sums_may_exceed_its_range(operator, width, device):
    column = torch.tensor([6e4, 6e4, -6e4, 6e4, 6e4], dtype=torch.float16, device=device)
    result = operator.grouped(column[:, None].repeat(1, width), [0, 0, 0, 1, 1])
    assert result.tolist() == [[6e4] * width, [torch.inf] * width]


@each_operator()
@pytest.mark.parametrize("dtype", reference.FLOAT_TYPES, ids=str)
def test_nan_and_infinity_stay_in_their_group_and_column(operator, dtype, device):
    inf, nan = torch.inf, torch.nan
    values = torch.ones(9, 19, dtype=dtype, device=device)
    values[:, 3] = values[:, 18] = torch.tensor([1, nan, 2, inf, 1, inf, -inf, -inf, 3])
    index = [0, 0, 0, 1, 1, 2, 2, 3, 4]
    operator.check_grouped(values, index)
    operator.check_grouped(values[:, 3].contiguous(), index)


@each_operator()
@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.complex64, torch.float8_e5m2], ids=str
)
def test_unsupported_value_type_lists_the_supported(operator, dtype, device):
    with raises(TypeError, operator.name, "values", str(dtype)[6:], "float32", "int64"):
        operator.grouped(torch.ones(2, device=device).to(dtype), [0, 1])


@each_operator(KEYED)
def test_mixed_float_types_are_an_error(operator, device):
    block = random_block(dtype=torch.float32, device=device)
    block.gradients[1] = block.gradients[1].double()
    name = "cell_grad" if operator.name == "reduce" else "gradients[1]"
    with raises(TypeError, operator.name, name, "float32", "float64"):
        operator.keyed(block, [0])


@each_operator(KEYED)
@pytest.mark.parametrize(
    ("types", "widest"),
    [
        ((torch.bfloat16, torch.float32, torch.bfloat16), torch.float32),
        ((torch.float32, torch.float16, torch.float16), torch.float32),
        ((torch.float16, torch.bfloat16, torch.float16), torch.float32),
        ((torch.float32, torch.float32, torch.float64), torch.float64),
    ],
)
def test_autocast_promotes_mixed_floats_to_the_widest(operator, types, widest, device):
    block = random_block(device=device)
    inputs = [
        t.to(dtype).requires_grad_() for t, dtype in zip(floats_of(block), types, strict=True)
    ]
    block = with_floats(block, inputs)
    with torch.autocast(device.type):
        result = operator.keyed(block, [0])
    expected = reference.by_key(block, [0], operator.op)
    assert {tensor.dtype for tensor in floats_of(result)} == {widest}
    assert_block_close(result, expected)
    derivatives = [torch.autograd.grad(b.values.sum(), inputs[0])[0] for b in (result, expected)]
    assert_close(*derivatives)


@each_operator()
@pytest.mark.parametrize("dtype", reference.FLOAT_TYPES, ids=str)
def test_autocast_leaves_a_single_type_alone(operator, dtype, device):
    values = random_values(4, 3, dtype=dtype, device=device)
    with torch.autocast(device.type):
        operator.check_grouped(values, [0, 0, 1, 1])


@each_operator(KEYED)
def test_autocast_does_not_promote_integers(operator, device):
    block = random_block(device=device)
    block.gradients[0] = block.gradients[0].long()
    with torch.autocast(device.type), raises(TypeError, operator.name, "float64", "int64"):
        operator.keyed(block, [0])
