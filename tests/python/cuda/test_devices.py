"""Keys may stay on the CPU; any other mix of devices is an error. The meta device needs no GPU."""

import keyreduce
import pytest
import torch
from support.assertions import raises
from support.entry_points import FIXED_SIZE, KEYED, each_operator
from support.inputs import map_block, random_block, random_index, random_values


@pytest.fixture(params=["meta", "cuda"])
def elsewhere(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else torch.device("meta")


@each_operator(["reduce", "by_key", *FIXED_SIZE])
def test_keys_elsewhere_than_cpu_values(operator, elsewhere):
    with raises(ValueError, operator.name, f": {operator.index_name}", "cpu", elsewhere):
        operator.unchecked(torch.ones(2), torch.tensor([0, 1], device=elsewhere))


@each_operator(KEYED)
def test_gradient_elsewhere_than_its_values(operator, elsewhere):
    block = random_block()
    block.gradients[0] = block.gradients[0].to(elsewhere)
    with raises(ValueError, operator.name, "grad", "cpu", elsewhere):
        operator.keyed(block, [0])


@each_operator(KEYED)
def test_gradient_left_on_the_cpu(operator, elsewhere):
    block = random_block()
    with raises(ValueError, operator.name, "grad", "cpu", elsewhere):
        operator.keyed(block._replace(values=block.values.to(elsewhere)), [0])


@each_operator(["reduce", "by_key"])
def test_gradient_keys_elsewhere_than_cpu_values(operator, elsewhere):
    block = random_block()
    block.gradient_keys[0] = block.gradient_keys[0].to(elsewhere)
    with raises(ValueError, operator.name, "grad", "cpu", elsewhere):
        operator.keyed(block, [0])


def test_plan_elsewhere_than_cpu_values(elsewhere):
    plan = keyreduce.Plan(torch.tensor([1, 0]), 0).to(elsewhere)
    with raises(ValueError, "Plan.reduce", "cpu", elsewhere):
        plan.reduce(torch.ones(2))
    with raises(ValueError, "Plan.broadcast", "cpu", elsewhere):
        plan.broadcast(torch.ones(2))


@each_operator()
def test_cpu_keys_give_meta_values_their_shape(operator):
    result = operator.grouped(torch.ones(3, 5, device="meta"), torch.tensor([0, 1, 1]))
    assert (result.shape, result.device.type) == ((2, 5), "meta")


@each_operator(KEYED)
def test_output_keys_stay_on_the_cpu_with_the_input_keys(operator, gpu):
    block = map_block(random_block(), on_floats=lambda tensor: tensor.to(gpu))
    operator.check_keyed(block, [0])
    assert all(table.is_cpu for table in operator.keyed(block, [0]).gradient_keys)


@each_operator(FIXED_SIZE)
def test_cpu_index_serves_gpu_values(operator, gpu):
    operator.check_grouped(random_values(9, 2, device=gpu), random_index(9, 4))
