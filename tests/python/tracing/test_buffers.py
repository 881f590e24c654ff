"""`Buffers`: a stored plan inside a model."""

import copy

import pytest
import torch
from keyreduce import Buffers, Plan
from support import reference
from support.assertions import assert_block_close, assert_same, raises
from support.entry_points import reduced_by
from support.inputs import PlannedModel, random_block
from support.tracing import saved_and_loaded, script

KEYS = torch.tensor([5, 3, 5])


def assert_groups_by_keys(model, device):
    assert model(torch.tensor([1.0, 2.0, 4.0], device=device)).tolist() == [2, 5]


def test_calling_gives_the_list_in_order_with_repeats():
    tensors = [torch.tensor([number]) for number in range(12)]
    tensors.append(tensors[0])
    assert_same(Buffers(tensors)(), tensors)
    assert_same(saved_and_loaded(script(Buffers(tensors)))(), tensors)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("old_keys", [[0, 1, 2], [4, 3, 2, 1, 0], []], ids=str)
def test_state_dict_replaces_a_plan_of_other_shapes(old_keys, assign, device):
    model = PlannedModel(torch.tensor(old_keys, dtype=torch.int32, device=device))
    model.load_state_dict(PlannedModel(KEYS.to(device)).state_dict(), assign=assign)
    assert_groups_by_keys(model, device)


def test_state_dict_brings_gradient_tables_and_wider_keys(device):
    block = random_block(key_type=torch.int64)
    block.keys.mul_(2**40)
    buffers = Buffers(Plan(KEYS.to(device, torch.int32), 0).tensors())
    buffers.load_state_dict(
        Buffers(Plan(block.keys, 0, block.gradient_keys).tensors()).state_dict()
    )
    assert {tensor.device for tensor in buffers()} == {device}
    plan = Plan.from_tensors(buffers()).to("cpu")
    assert_block_close(reduced_by(plan, block), reference.by_key(block, [0], "sum"))


def test_loading_leaves_the_plan_that_the_buffers_came_from_alone():
    plan = Plan(KEYS, 0)
    before = copy.deepcopy(plan.tensors())
    other = Buffers(Plan(torch.tensor([1, 1, 0]), 0).tensors())
    Buffers(plan.tensors()).load_state_dict(other.state_dict())
    assert_same(plan.tensors(), before)


def test_state_dict_that_lacks_a_tensor_is_an_error():
    state = PlannedModel(KEYS).state_dict()
    name, _ = state.popitem()
    with raises(RuntimeError, "Missing", name):
        PlannedModel(KEYS).load_state_dict(state)


def test_module_to_moves_every_tensor(device):
    assert all(tensor.is_meta for tensor in PlannedModel(KEYS).to("meta").plan())
    model = PlannedModel(KEYS).to(device)
    assert {tensor.device for tensor in model.plan()} == {device}
    assert_groups_by_keys(model, device)


@pytest.mark.parametrize("cast", ["half", "bfloat16", "double"])
def test_casting_the_model_leaves_the_plan_alone(cast):
    assert_same(getattr(PlannedModel(KEYS), cast)().plan(), Plan(KEYS, 0).tensors())


def test_model_survives_pickling_and_copying(device, tmp_path):
    model = PlannedModel(KEYS.to(device))
    torch.save(model, tmp_path / "model.pt")
    assert_groups_by_keys(torch.load(tmp_path / "model.pt", weights_only=False), device)
    assert_groups_by_keys(copy.deepcopy(model), device)


def test_scripted_model_survives_saving_and_moving(device):
    model = saved_and_loaded(script(PlannedModel(KEYS)))
    assert_groups_by_keys(model.to(device).half(), device)
