"""`torch.compile` without graph breaks, and `torch.export` with a dynamic number of rows."""

import keyreduce
import pytest
import torch
from support import reference
from support.assertions import assert_all_close, assert_block_close, assert_close, raises
from support.entry_points import KEYED, each_op, each_operator
from support.inputs import (
    PlannedModel,
    floats_of,
    offsets_of,
    random_block,
    random_index,
    random_values,
)
from support.reference import Block
from support.tracing import each_backend, exported


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def assert_close_with_backward(outputs, expected, inputs):
    assert_all_close(outputs, expected)
    totals = [sum(y.sin().sum() for y in ys) for ys in (outputs, expected)]
    assert_all_close(*(torch.autograd.grad(total, inputs) for total in totals))


def keyed_function(operator):
    return lambda *parts: tuple(operator.keyed(Block(*parts), [1]))


def check_keyed(function, op, rows, device):
    block = random_block(rows, device=device)
    inputs = [tensor.requires_grad_() for tensor in floats_of(block)]
    result, expected = Block(*function(*block)), reference.by_key(block, [1], op)
    assert_block_close(result, expected)
    assert_close_with_backward(floats_of(result), floats_of(expected), inputs)


def fixed_size_function(op):
    return lambda values, index, offsets: (
        keyreduce.by_index(values, index, offsets.shape[0] - 1, op, empty=2.5),
        keyreduce.by_offsets(values, offsets, op, empty=2.5),
    )


def fixed_size_inputs(rows, device):
    index = random_index(rows, rows // 3, device)
    values = random_values(rows, 2, device=device).requires_grad_()
    return values, index, offsets_of(index, rows // 2)


def check_fixed_size(function, op, rows, device):
    values, index, offsets = fixed_size_inputs(rows, device)
    expected = [
        reference.by_index(values, ids, len(offsets) - 1, op, 2.5)
        for ids in (index, index.sort().values)
    ]
    assert_close_with_backward(function(values, index, offsets), expected, [values])


@each_backend
@each_operator(KEYED)
def test_compiled_keyed_reduction(operator, backend, device):
    function = torch.compile(keyed_function(operator), backend=backend, fullgraph=True)
    for rows in (12, 12, 31):
        check_keyed(function, operator.op, rows, device)


@each_backend
@each_op
def test_compiled_fixed_size_reductions(op, backend, device):
    function = torch.compile(fixed_size_function(op), backend=backend, fullgraph=True, dynamic=True)
    for rows in (12, 31):
        check_fixed_size(function, op, rows, device)


@each_backend
@each_op
@pytest.mark.parametrize("keys", [[0, 0, 1, 1, 1], [1, 0, 1, 0, 1]], ids=["sorted", "unsorted"])
def test_compiled_use_of_a_plan_built_beforehand(op, keys, backend, device):
    index = torch.tensor(keys, device=device)
    model, plan = PlannedModel(index, op), keyreduce.Plan(index, 0)

    @torch.compile(backend=backend, fullgraph=True)
    def function(x):
        return [plan.broadcast(model(x)), x * plan.counts[plan.inverse]]

    values = random_values(5, device=device).requires_grad_()
    expected = [reference.by_index(values, index, 2, op)[keys], values * (index + 2)]
    assert_close_with_backward(function(values), expected, [values])


@pytest.mark.host_errors
@each_backend
def test_compiled_code_still_checks_the_index(backend):
    function = torch.compile(keyreduce.by_index, backend=backend, fullgraph=True)
    with raises(IndexError, "by_index", "got 5", "[0, 3)"):
        function(torch.ones(2), torch.tensor([0, 5]), 3)


@each_operator(KEYED)
@pytest.mark.slow
def test_exported_keyed_reduction(operator, device):
    # torch cannot save a call that returns nested lists, but it can save the call's parts.
    decompose = operator.name == "reduce"
    program = exported(keyed_function(operator), *random_block(device=device), decompose=decompose)
    for rows in (4, 31):
        check_keyed(program, operator.op, rows, device)


@each_op
def test_exported_fixed_size_reductions(op, device):
    program = exported(fixed_size_function(op), *fixed_size_inputs(12, device))
    for rows in (7, 31):
        check_fixed_size(program, op, rows, device)


@each_op
def test_program_exported_with_sorted_keys_takes_unsorted_ones(op, device):
    def function(values, keys):
        return keyreduce.by_key(values, keys, 0, op)[0]

    program = exported(function, random_values(6, device=device), torch.arange(6, device=device))
    values, index = random_values(9, device=device), random_index(9, 4, device)
    assert_close(program(values, index), reference.by_index(values, index, 4, op))


@each_op
def test_exported_model_carries_its_plan(op, device):
    values, index = random_values(9, 2, device=device), random_index(9, 4, device)
    program = torch.export.export(PlannedModel(index, op), (torch.zeros_like(values),))
    assert_close(program.module()(values), reference.by_index(values, index, 4, op))
