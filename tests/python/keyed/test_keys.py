"""Which groups a key table forms, in which order, and what becomes of gradient keys."""

import pytest
import torch
from support.assertions import assert_same
from support.entry_points import KEYED, MULTI_COLUMN, each_operator, each_sum
from support.inputs import (
    INT64_MAX,
    INT64_MIN,
    map_block,
    random_block,
    random_index,
    random_values,
    with_gradients,
)
from support.reference import Block

SMALL_INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.uint32]


@each_sum(KEYED)
def test_extreme_int64_keys_form_five_groups_in_signed_order(operator, device):
    keys = torch.tensor([0, 2**32, -5, INT64_MIN, INT64_MAX], device=device)
    result = operator.keyed(Block(torch.arange(5.0, device=device), keys, [], []), [0])
    assert result.keys.tolist() == [[INT64_MIN], [-5], [0], [2**32], [INT64_MAX]]
    assert result.values.tolist() == [3, 2, 0, 1, 4]


@each_operator(MULTI_COLUMN)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_extremes_in_every_column_sort_lexicographically(operator, dtype, device):
    limits = torch.iinfo(dtype)
    extremes = torch.tensor([limits.max, 0, limits.min, -1], dtype=dtype)
    keys = torch.cartesian_prod(extremes, extremes, extremes).repeat(2, 1).to(device)
    block = with_gradients(random_values(len(keys), device=device), keys)
    block.gradient_keys[0][:, 1:] = extremes[torch.randint(4, (len(block.gradients[0]), 2))]
    operator.check_keyed(block, [0, 1, 2])


@each_operator(MULTI_COLUMN)
@pytest.mark.parametrize("columns", [[2, 0], [0, 2], [1, 2, 0], [-1, 0], (-2, -3)], ids=str)
def test_kept_columns_come_in_the_order_given(operator, columns, device):
    operator.check_keyed(random_block(30, device=device), columns)


@each_operator(KEYED)
@pytest.mark.parametrize("column", [-1, -3])
def test_negative_column_counts_from_the_end(operator, column, device):
    operator.check_keyed(random_block(device=device), [column])


@each_operator(MULTI_COLUMN)
@pytest.mark.parametrize(("rows", "groups"), [(3, 1), (0, 0)])
@pytest.mark.parametrize("key_columns", [3, 0])
def test_no_kept_column_gives_one_row_unless_there_are_none(
    operator, rows, groups, key_columns, device
):
    block = random_block(rows, device=device)
    block = block._replace(keys=block.keys[:, :key_columns])
    assert operator.keyed(block, []).keys.shape == (groups, 0)
    operator.check_keyed(block, [])


@each_operator(KEYED)
def test_key_vector_is_one_column(operator, device):
    block = map_block(random_block(device=device), on_keys=lambda table: table[:, 0])
    operator.check_keyed(block, [-1])


@each_operator(KEYED)
@pytest.mark.parametrize("types", [(torch.int32, torch.int64), (torch.int64, torch.int32)], ids=str)
def test_each_key_table_keeps_its_own_type(operator, types, device):
    block = random_block(key_type=types[0], device=device)
    block.gradient_keys[0] = block.gradient_keys[0].to(types[1])
    result = operator.keyed(block, [0])
    assert [table.dtype for table in [result.keys, *result.gradient_keys]] == [*types, types[0]]
    operator.check_keyed(block, [0])


@each_operator(KEYED)
@pytest.mark.parametrize("dtype", SMALL_INTEGERS, ids=str)
def test_smaller_key_types_are_widened_with_their_sign(operator, dtype, device):
    limits = torch.iinfo(dtype)
    keys = torch.tensor([limits.max, 1, limits.min, limits.max], device=device)
    block = with_gradients(random_values(4, device=device), keys)
    operator.check_keyed(map_block(block, on_keys=lambda table: table.to(dtype)), [0])


@each_operator(["by_index", "by_offsets"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.int8, torch.int16], ids=str)
def test_index_and_offsets_take_smaller_integer_types(operator, dtype, device):
    operator.check_grouped(
        random_values(20, 2, device=device), random_index(20, 5, device).to(dtype)
    )


@each_sum(KEYED)
def test_gradient_keys_get_the_output_row_and_not_its_key(operator, device):
    block = Block(
        torch.tensor([1.0, 2.0, 4.0]),
        torch.tensor([70, -30, 70]),
        [torch.tensor([1.0, 10.0, 100.0, 1000.0])],
        [torch.tensor([[2, 5], [1, 5], [0, 5], [0, -5]])],
    )
    result = operator.keyed(map_block(block, lambda t: t.to(device), lambda t: t.to(device)), [0])
    assert result.gradient_keys[0].tolist() == [[0, 5], [1, -5], [1, 5]]
    assert result.gradients[0].tolist() == [10, 1000, 101]


@each_operator(KEYED)
def test_group_without_gradient_rows_gets_none(operator, device):
    values = torch.tensor([1.0, 3.0, 5.0], device=device)
    keys = torch.tensor([4, 4, 2], device=device)
    block = Block(values, keys, [values.new_ones(1)], [keys.new_zeros(1, 1)])
    assert operator.keyed(block, [0]).gradient_keys[0].tolist() == [[1]]
    operator.check_keyed(block, [0])


@each_operator(MULTI_COLUMN)
def test_any_number_of_gradient_blocks(operator, device):
    block, other = (random_block(device=device) for _ in range(2))
    block.gradients.extend(other.gradients)
    block.gradient_keys.extend(other.gradient_keys)
    operator.check_keyed(block, [1, 0])


@each_operator(KEYED)
def test_results_share_no_memory_with_inputs_that_need_no_reducing(operator, device):
    block = with_gradients(random_values(4, 2, device=device), torch.arange(4, device=device))
    before = map_block(block, torch.clone, torch.clone)
    map_block(operator.keyed(block, [0]), torch.Tensor.zero_, torch.Tensor.zero_)
    assert_same(block, before)
