"""Strided, expanded and huge tensors."""

import pytest
import torch
from support.assertions import assert_same
from support.entry_points import KEYED, each_operator
from support.inputs import LAYOUTS, map_block, offsets_of, random_block, random_values

each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
each_expansion = pytest.mark.parametrize("stored", [(1, 3, 5), (6, 1, 5), (6, 3, 1), ()], ids=str)
INDEX = [0, 0, 1, 1, 1, 2]


def derivative(operator, values, upstream):
    values = values.detach().requires_grad_()
    return torch.autograd.grad(operator.grouped(values, INDEX), values, upstream)[0]


@each_operator()
@each_layout
@pytest.mark.parametrize("shape", [(), (3, 5)], ids=str)
def test_strided_values_and_upstream_gradients_act_as_contiguous(operator, layout, shape, device):
    values, upstream = (random_values(rows, *shape, device=device) for rows in (6, 3))
    operator.check_grouped(layout(values), INDEX)
    assert_same(operator.grouped(layout(values), INDEX), operator.grouped(values, INDEX))
    assert_same(
        derivative(operator, layout(values), layout(upstream)),
        derivative(operator, values, upstream),
    )


@each_operator()
@each_expansion
def test_expanded_values_and_upstream_gradients_act_as_contiguous(operator, stored, device):
    values = random_values(*stored, device=device).expand(6, 3, 5)
    operator.check_grouped(values, INDEX)
    upstream = values[:3]
    assert_same(
        derivative(operator, values, upstream),
        derivative(operator, values.contiguous(), upstream.contiguous()),
    )


@each_operator()
def test_overlapping_rows(operator, device):
    operator.check_grouped(random_values(10, device=device).unfold(0, 5, 1), INDEX)


@each_operator()
def test_lazily_negated_view(operator, device):
    values = torch.randn(6, 2, dtype=torch.complex128).to(device).conj().imag
    assert values.is_neg()
    operator.check_grouped(values, INDEX)


@each_operator(KEYED)
@each_layout
def test_strided_keys_and_gradient_blocks(operator, layout, device):
    operator.check_keyed(map_block(random_block(shape=(2, 3), device=device), layout, layout), [1])


@each_operator(KEYED)
@pytest.mark.parametrize("kept", [(slice(1),), (..., slice(1))], ids=["rows", "columns"])
def test_expanded_keys_and_gradient_blocks(operator, kept, device):
    def expanded(tensor):
        return tensor[kept].expand_as(tensor)

    operator.check_keyed(map_block(random_block(device=device), expanded, expanded), [1])


@each_operator(["by_index", "by_offsets"])
@each_layout
def test_strided_index_and_offsets(operator, layout, device):
    values = random_values(6, 2, device=device)
    index = torch.tensor([0, 0, 1, 1, 1, 1], device=device)
    given = offsets_of(index, 2) if operator.name == "by_offsets" else index
    assert_same(operator.unchecked(values, layout(given)), operator.grouped(values, index))


@each_operator(["by_index"])
def test_expanded_index(operator, device):
    operator.check_grouped(
        random_values(6, device=device), torch.tensor(1, device=device).expand(6)
    )
