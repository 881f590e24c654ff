"""`Plan`: its properties, reuse, broadcast and stored form."""

import contextlib
import random

import pytest
import torch
from keyreduce import Plan
from support import reference
from support.assertions import (
    assert_all_close,
    assert_block_close,
    assert_close,
    assert_same,
    raises,
)
from support.entry_points import each_op, reduced_by
from support.inputs import (
    INT64_MAX,
    INT64_MIN,
    LAYOUTS,
    floats_of,
    map_block,
    random_block,
    random_values,
    with_gradients,
)

# Keys, and the group of each row.
GROUPINGS = {
    "unsorted": ([7, -2, 7, 9, 7], [1, 0, 1, 2, 1]),
    "sorted": ([-2, 7, 7, 7, 9], [0, 1, 1, 1, 2]),
}
each_grouping = pytest.mark.parametrize(("keys", "inverse"), GROUPINGS.values(), ids=GROUPINGS)


def plan_of(block):
    return Plan(block.keys, [0], block.gradient_keys)


@each_grouping
def test_properties_describe_the_groups(keys, inverse, device):
    plan = Plan(torch.tensor(keys, dtype=torch.int32, device=device), 0)
    assert_same(plan.keys, torch.tensor([[-2], [7], [9]], dtype=torch.int32))
    assert_same(plan.counts, torch.tensor([1, 3, 1]))
    assert_same(plan.inverse, torch.tensor(inverse))
    assert plan.gradient_keys == []
    assert {plan.keys.device, plan.counts.device, plan.inverse.device} == {device}


def test_plan_of_zero_rows(device):
    plan = Plan(torch.zeros(0, 3, dtype=torch.int64, device=device), [2, 0])
    assert (plan.keys.shape, plan.counts.shape, plan.inverse.shape) == ((0, 2), (0,), (0,))
    assert plan.broadcast(torch.ones(0, 4, device=device)).shape == (0, 4)


@each_op
def test_one_plan_serves_many_shapes_and_types(op, device):
    block = random_block(device=device)
    plan = plan_of(block)
    for shape, dtype in [((), torch.float32), ((2, 3), torch.float64), ((17,), torch.bfloat16)]:
        other = random_block(shape=shape, dtype=dtype, device=device)
        other = other._replace(keys=block.keys, gradient_keys=block.gradient_keys)
        assert_block_close(reduced_by(plan, other, op), reference.by_key(other, [0], op))


@each_op
def test_gradients_may_be_left_out(op, device):
    block = random_block(device=device)
    values, gradients = plan_of(block).reduce(block.values, op)
    assert_close(values, reference.by_key(block, [0], op).values)
    assert gradients == []


@each_op
@each_grouping
def test_editing_the_keys_afterwards_changes_nothing(op, keys, inverse, device):
    block = with_gradients(random_values(5, device=device), torch.tensor(keys, device=device))
    plan, expected = plan_of(block), reference.by_key(block, [0], op)
    map_block(block, on_keys=torch.Tensor.zero_)
    assert_block_close(reduced_by(plan, block, op), expected)
    assert plan.inverse.tolist() == inverse


@each_op
def test_plan_built_in_inference_mode_serves_training(op, device):
    block = random_block(device=device)
    with torch.inference_mode():
        plan = plan_of(block)
    values = block.values.requires_grad_()
    results = [plan.reduce(values, op)[0], reference.by_key(block, [0], op).values]
    assert_all_close(*(torch.autograd.grad(y.square().sum(), values) for y in results))


@each_grouping
@pytest.mark.parametrize(
    "dtype",
    [*reference.value_types("sum"), torch.bool, torch.uint8, torch.cfloat, torch.cdouble],
    ids=str,
)
def test_broadcast_copies_rows_of_any_type(keys, inverse, dtype, device):
    plan = Plan(torch.tensor(keys, device=device), 0)
    for shape in [(3,), (3, 0), (3, 3), (3, 5, 7)]:
        reduced = torch.randint(3, shape).to(device, dtype)
        if dtype.is_complex:
            reduced = (reduced * (1 + 2j)).conj()
        assert_same(plan.broadcast(reduced), reduced[inverse])


@each_grouping
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_broadcast_takes_any_strides(keys, inverse, layout, device):
    reduced = random_values(3, 2, 5, device=device)
    plan = Plan(torch.tensor(keys, device=device), 0)
    assert_same(plan.broadcast(layout(reduced)), reduced[inverse])


@pytest.mark.parametrize("rows", [2, 5])
def test_broadcast_needs_one_row_per_group(rows, device):
    plan = Plan(torch.tensor(GROUPINGS["sorted"][0], device=device), 0)
    with raises(ValueError, "Plan.broadcast", "reduced", "3 rows", f"got {rows}"):
        plan.broadcast(torch.ones(rows, device=device))


@each_op
def test_plan_survives_a_move_to_the_device(op, device):
    block = random_block()
    plan = plan_of(block).to(device)
    assert {tensor.device for tensor in plan.tensors()} == {device}
    moved = map_block(block, on_floats=lambda tensor: tensor.to(device))
    assert_block_close(reduced_by(plan, moved, op), reference.by_key(block, [0], op))


def test_to_leaves_the_original_in_place():
    plan = plan_of(random_block())
    assert all(tensor.is_meta for tensor in plan.to("meta").tensors())
    assert all(tensor.is_cpu for tensor in plan.tensors())


def test_to_refuses_a_dtype():
    with raises(TypeError, "Plan.to", "device", "dtype"):
        plan_of(random_block()).to(torch.float32)


@each_op
def test_stored_form_survives_a_file(op, device, tmp_path):
    block = random_block(device=device)
    torch.save(plan_of(block).tensors(), tmp_path / "plan.pt")
    plan = Plan.from_tensors(torch.load(tmp_path / "plan.pt", weights_only=True))
    assert_block_close(reduced_by(plan, block, op), reference.by_key(block, [0], op))


def test_first_stored_format_stays_readable():
    parts = [[[-2], [7]], [0, 1, 3], [1, 0, 2], [1, 0, 1]]
    marker = torch.empty(0, 1, 1, dtype=torch.int64)
    plan = Plan.from_tensors([marker, *map(torch.tensor, parts)])
    assert plan.reduce(torch.tensor([1.0, 2.0, 4.0]))[0].tolist() == [2, 5]


@pytest.mark.parametrize(
    ("edit", "fragment"),
    [
        (lambda tensors: [], "Plan.tensors()"),
        (lambda tensors: tensors[1:], "Plan.tensors()"),
        (lambda tensors: tensors[:-1], "Plan.tensors()"),
        (lambda tensors: [tensor.float() for tensor in tensors], "Plan.tensors()"),
        (lambda tensors: [tensors[0].new_empty(0, 1, 99), *tensors[1:]], "version 99"),
    ],
    ids=["empty", "headless", "truncated", "cast", "future_version"],
)
def test_list_that_is_no_plan_is_refused(edit, fragment, device):
    with raises(ValueError, "Plan", "tensors", fragment):
        Plan.from_tensors(edit(plan_of(random_block(device=device)).tensors()))


def damaged(tensor, rng):
    if tensor.numel() and rng.random() < 0.7:
        tensor = tensor.clone()
        limits = torch.iinfo(tensor.dtype)
        size = len(tensor)
        value = rng.choice([-1, 0, 1, size - 1, size, size + 1, 2**31, 2**32, INT64_MIN, INT64_MAX])
        tensor.view(-1)[rng.randrange(tensor.numel())] = min(max(value, limits.min), limits.max)
        return tensor
    return rng.choice(
        [
            tensor[1:],
            tensor[:0],
            tensor.flip(0),
            torch.cat([tensor, tensor]),
            torch.zeros_like(tensor),
            tensor[:1].expand_as(tensor),
            tensor.new_empty(len(tensor), 0),
            tensor.new_empty(2**40, 0),
            tensor[None],
            tensor.sum(),
            tensor.int(),
            tensor.double(),
            tensor.to("meta"),
        ]
    )


@pytest.mark.host_errors
@each_op
@pytest.mark.parametrize("presorted", [False, True])
@pytest.mark.parametrize("rows", [9, pytest.param(20_000, marks=pytest.mark.large)])
def test_hand_edited_plan_fails_or_stays_inside_its_tensors(op, presorted, rows):
    keys = torch.randint(4, (rows,))
    block = with_gradients(random_values(rows, 2), keys.sort().values if presorted else keys)
    # NaN lies around every row, so that a stray read shows in the result.
    block = map_block(block, on_floats=lambda t: LAYOUTS["row_sliced"](t).requires_grad_())
    if presorted:
        block = block._replace(gradients=[], gradient_keys=[])
    rng = random.Random(rows)
    trials, accepted = (400 if rows < 100 else 40), 0
    for _ in range(trials):
        tensors = plan_of(block).tensors()
        for position in rng.sample(range(len(tensors)), rng.choice([1, 1, 2])):
            tensors[position] = damaged(tensors[position], rng)
        with contextlib.suppress(ValueError, TypeError, IndexError):
            plan = Plan.from_tensors(tensors)
            outputs = floats_of(reduced_by(plan, block, op))
            assert all(output.isfinite().all() for output in outputs)
            upstream = [LAYOUTS["row_sliced"](output.detach()) for output in outputs]
            derivatives = torch.autograd.grad(outputs, floats_of(block), upstream)
            assert all(derivative.isfinite().all() for derivative in derivatives)
            assert len(plan.broadcast(plan.counts)) == len(plan.inverse) == rows
            accepted += 1
    assert 0 < accepted < trials


@pytest.mark.host_errors
@each_op
def test_plan_edited_between_forward_and_backward_is_an_error(op):
    plan = Plan(torch.tensor([1, 0, 1]), 0)
    total = plan.reduce(torch.ones(3, requires_grad=True), op)[0].sum()
    for tensor in plan.tensors():
        tensor.data.fill_(2**40)
    with raises((ValueError, IndexError), "keyreduce", 2**40):
        total.backward()
