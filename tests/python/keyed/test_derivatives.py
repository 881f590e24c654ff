"""Derivatives of any order and in both modes, for values and gradient blocks."""

import keyreduce
import pytest
import torch
from support import reference
from support.assertions import assert_all_close, assert_close, raises
from support.derivatives import (
    TRANSFORMS,
    check_two_orders,
    energy,
    of_one_input,
    third_derivatives,
)
from support.entry_points import FIXED_SIZE, KEYED, each_operator, each_sum
from support.inputs import floats_of, random_block, random_values, with_floats
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint

each_order = pytest.mark.parametrize("presorted", [False, True], ids=["unsorted", "sorted"])


def problem(operator, device, presorted=False):
    """The operator and its naive loop as functions from float tensors to tuples, and inputs."""
    if operator.name in FIXED_SIZE:
        index = torch.tensor([0, 0, 0, 2, 2] if presorted else [2, 0, 0, 2, 0], device=device)
        return (
            lambda x: (operator.grouped(x, index, 4, empty=3),),
            lambda x: (operator.expected(x, index, 4, empty=3),),
            (random_values(5, 2, device=device).requires_grad_(),),
        )
    block = random_block(4, (2,), device=device)
    block.keys[:, 0] = torch.tensor([0, 0, 7, 7] if presorted else [7, 0, 0, 7])
    # Fewer directions keep the finite differences quick.
    block = block._replace(gradients=[block.gradients[0][:, :2], block.gradients[1][:, 0, 0]])
    return (
        lambda *xs: tuple(floats_of(operator.keyed(with_floats(block, xs), [0]))),
        lambda *xs: tuple(floats_of(reference.by_key(with_floats(block, xs), [0], operator.op))),
        tuple(tensor.clone().requires_grad_() for tensor in floats_of(block)),
    )


@each_operator()
@each_order
def test_two_orders_match_finite_differences(operator, presorted, device):
    function, _, inputs = problem(operator, device, presorted)
    check_two_orders(function, inputs)


@pytest.mark.parametrize("keys", [[0, 0, 1, 1], [1, 0, 0, 1]], ids=str)
def test_broadcast_matches_finite_differences(keys, device):
    plan = keyreduce.Plan(torch.tensor(keys, device=device), 0)
    check_two_orders(plan.broadcast, (random_values(2, 3, device=device).requires_grad_(),))


@each_operator()
def test_third_derivative_matches_dense_autograd(operator, device):
    function, naive, inputs = problem(operator, device)
    assert_all_close(third_derivatives(function, inputs), third_derivatives(naive, inputs))


@each_operator()
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_function_transform_matches_dense_autograd(operator, transform, device):
    function, naive, inputs = problem(operator, device)
    assert_all_close(transform(function, inputs), transform(naive, inputs))


@each_operator(KEYED)
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_function_transform_of_a_gradient_block_alone(operator, transform, device):
    function, naive, inputs = problem(operator, device)
    results = [transform(of_one_input(f, inputs, 1), inputs[1:2]) for f in (function, naive)]
    assert_all_close(*results)


@each_operator()
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_vmap_over_each_input_alone_matches_a_loop(operator, dim, device):
    function, naive, inputs = problem(operator, device)
    for position, tensor in enumerate(inputs):
        samples = [random_values(*tensor.shape, device=device) for _ in range(3)]
        batch = torch.stack(samples, dim)
        result = torch.vmap(of_one_input(function, inputs, position), dim)(batch)
        looped = zip(*map(of_one_input(naive, inputs, position), samples), strict=True)
        assert_all_close(result, [torch.stack(outputs) for outputs in looped])


@each_operator()
def test_vmap_over_keys_is_refused(operator, device):
    values = torch.ones(1, device=device)
    batch = torch.tensor([[0, 1] if operator.name == "by_offsets" else [0]] * 2, device=device)
    with raises(ValueError, "vmap", "keys"):
        torch.vmap(lambda keys: operator.unchecked(values, keys))(batch)


@each_sum()
@pytest.mark.parametrize("edited", ["values", "result", "index"])
def test_backward_after_an_edit_in_place(operator, edited, device):
    leaf = torch.tensor([1.0, 2.0, 3.0], device=device, requires_grad=True)
    values, index = leaf.clone(), torch.tensor([0, 0, 1], device=device)
    if operator.name == "by_offsets":
        index = index.new_tensor([0, 2, 3])
    result = operator.unchecked(values, index)
    {"values": values, "result": result, "index": index}[edited].add_(1)
    result.backward(leaf.new_tensor([5, 7]))
    assert leaf.grad.tolist() == [5, 5, 7]


@each_sum()
def test_backward_of_sum_saves_no_values(operator, device):
    function, naive, inputs = problem(operator, device)
    saved = []

    def pack(tensor):
        saved.append(tensor)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        outputs = function(*inputs)
    assert [tensor.shape for tensor in saved if tensor.is_floating_point()] == []
    derivatives = [grad(sum(y.sum() for y in ys), inputs) for ys in (outputs, naive(*inputs))]
    assert_all_close(*derivatives)


@each_operator()
def test_checkpointing_recomputes_the_same_derivatives(operator, device):
    function, naive, inputs = problem(operator, device)
    total = checkpoint(energy(function), *inputs, use_reentrant=False)
    assert_all_close(grad(total, inputs), grad(energy(naive)(*inputs), inputs))


@each_sum(KEYED)
def test_only_the_sum_of_a_tracked_input_is_tracked(operator, device):
    block = random_block(device=device)
    tracked = block.gradients[1].requires_grad_()
    outputs = floats_of(operator.keyed(block, [0]))
    assert [output.requires_grad for output in outputs] == [False, False, True]
    assert_close(grad(outputs[2].sum(), tracked)[0], torch.ones_like(tracked))


@each_operator()
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_tracked_when_gradients_are_off(operator, mode, device):
    function, naive, inputs = problem(operator, device)
    with mode():
        outputs = function(*inputs)
    assert not any(output.requires_grad for output in outputs)
    assert_all_close(outputs, naive(*inputs))
