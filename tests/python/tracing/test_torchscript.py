"""Everything scripts, and still works after saving and loading."""

import keyreduce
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
from support.entry_points import REDUCE_ALIASES, call_reduce, each_op
from support.inputs import floats_of, offsets_of, random_block, random_index, random_values
from support.tracing import saved_and_loaded, script
from torch import Tensor


def reloaded(function):
    return saved_and_loaded(script(function))


def by_key_operator(
    values, keys, columns: list[int], op: str, gradients: list[Tensor], tables: list[Tensor]
):
    return torch.ops.reduce.by_key(values, keys, columns, op, gradients, tables)


def by_key_function(
    values, keys, columns: list[int], op: str, gradients: list[Tensor], tables: list[Tensor]
):
    return keyreduce.by_key(values, keys, columns, op, gradients, tables)


def through_a_stored_plan(
    values, keys, columns: list[int], op: str, gradients: list[Tensor], tables: list[Tensor]
):
    plan = Plan.from_tensors(Plan(keys, columns, tables).tensors()).to(values.device)
    reduced, blocks = plan.reduce(values, op, gradients)
    return reduced, plan.keys, blocks, plan.gradient_keys


def fixed_size_operators(values, index, offsets, op: str):
    return (
        torch.ops.reduce.by_index(values, index, 5, op, empty=2.5),
        torch.ops.reduce.by_offsets(values, offsets, op, empty=-1),
    )


def fixed_size_functions(values, index, offsets, op: str):
    return (
        keyreduce.by_index(values, index, 5, op, empty=2.5),
        keyreduce.by_offsets(values, offsets, op, empty=-1),
    )


@each_op
@pytest.mark.parametrize(
    "function", [keyreduce.by_key, by_key_operator, by_key_function, through_a_stored_plan]
)
def test_keyed_reduction_with_backward(function, op, device):
    scripted = reloaded(function)
    # A function that is saved on its own loses its defaults.
    dtype = [None] if function is keyreduce.by_key else []
    # The executor profiles its first runs, and optimises the later ones.
    for rows in (12, 12, 12, 5):
        block = random_block(rows, device=device)
        inputs = [tensor.requires_grad_() for tensor in floats_of(block)]
        result = reference.Block(*scripted(*block[:2], [2, 0], op, *block[2:], *dtype))
        expected = reference.by_key(block, [2, 0], op)
        assert_block_close(result, expected)
        totals = [sum(y.sin().sum() for y in floats_of(b)) for b in (result, expected)]
        assert_all_close(*(torch.autograd.grad(total, inputs) for total in totals))


@pytest.mark.parametrize("alias", REDUCE_ALIASES)
@pytest.mark.parametrize("gradients", [0, 2])
def test_reduce(alias, gradients, device):
    function = REDUCE_ALIASES[alias]

    def call(
        values,
        keys,
        dim: int,
        positions: Tensor | None,
        positions_keys: Tensor | None,
        cell: Tensor | None,
        cell_keys: Tensor | None,
    ):
        return function(values, keys, dim, positions, positions_keys, cell, cell_keys)

    block = random_block(device=device)
    del block.gradients[gradients:], block.gradient_keys[gradients:]
    assert_block_close(call_reduce(reloaded(call), block, 1), reference.by_key(block, [1], "sum"))


@each_op
@pytest.mark.parametrize("function", [fixed_size_operators, fixed_size_functions])
def test_fixed_size_reductions(function, op, device):
    values, index = random_values(9, 2, device=device), random_index(9, 3, device).sort().values
    result = reloaded(function)(values, index, offsets_of(index, 5), op)
    assert_all_close(result, [reference.by_index(values, index, 5, op, e) for e in (2.5, -1)])


def test_defaults_and_a_bare_column(device):
    def call(values, keys):
        return keyreduce.by_key(values, keys, 1)[0], Plan(keys, 1).reduce(values)[0]

    block = random_block(device=device)
    for result in reloaded(call)(block.values, block.keys):
        assert_close(result, reference.by_key(block, [1], "sum").values)


def test_plan_passed_in_from_python(device):
    def describe(plan: Plan):
        return plan.counts, plan.inverse, plan.broadcast(plan.counts)

    result = script(describe)(Plan(torch.tensor([7, 2, 7], device=device), 0))
    assert_same(result, [torch.tensor(part) for part in ([1, 2], [1, 0, 1], [2, 1, 2])])


def test_errors_become_runtime_errors_with_the_same_message(device):
    block = random_block(device=device)
    with raises(RuntimeError, "by_key", "columns", "[-3, 3)", "got 7"):
        reloaded(by_key_function)(block.values, block.keys, [7], "sum", [], [])
