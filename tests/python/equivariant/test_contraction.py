"""The values and gradients of `contract`, against the definition in float64."""

import pytest
import torch
from keyreduce.equivariant import Polynomial, contract
from support.allocations import largest_allocation
from support.assertions import assert_all_close, assert_same
from support.equivariant import Contraction, force_training, with_gradients
from support.inputs import LAYOUTS


def test_a_small_polynomial_by_hand(device):
    # 2·x₀·x₁ + 3·x₁·x₀ on the first path, and 7·x₁ on the second.
    square = torch.tensor([[0.0, 2], [3, 0]]).view(1, 2, 2, 1)
    polynomial = Polynomial([square, torch.tensor([0.0, 7]).view(1, 2, 1)])
    x = torch.tensor([[[2.0, 3]]], device=device, requires_grad=True)
    w = torch.tensor([[[0.0], [0]], [[1], [10]]], device=device, requires_grad=True)
    out = contract(polynomial, x, w, torch.tensor([1]))
    gradients = [one.flatten().tolist() for one in torch.autograd.grad(out, [x, w])]
    assert (out.item(), gradients) == (240, [[15, 80], [0, 0, 30, 21]])
    assert repr(polynomial) == (
        "Polynomial(in_components=2, out_components=1, paths=2, degree=2, terms=2, device=cpu)"
    )


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16], ids=str
)
@pytest.mark.parametrize("channels", [1, 16, 35])
@pytest.mark.parametrize("degrees", [(1,), (3, 2, 1), (4, 4, 2), (6,)], ids=str)
def test_degrees_channels_and_types(degrees, channels, dtype, device):
    case = Contraction(degrees, channels=channels, device=device)
    inputs = [(one.detach() / 2).requires_grad_() for one in case.inputs(dtype)]
    actual = with_gradients(case.ours, inputs)
    assert {one.dtype for one in actual} == {dtype}
    assert_all_close(
        actual,
        with_gradients(case.naive, [one.detach().double().requires_grad_() for one in inputs]),
    )


@pytest.mark.parametrize("strides", LAYOUTS)
def test_any_strides(strides, device):
    case = Contraction(channels=17, device=device)
    inputs = case.inputs()
    upstream = torch.randn_like(case.ours(*inputs)[0])
    strided = [LAYOUTS[strides](one.detach()).requires_grad_() for one in inputs]
    case.species = LAYOUTS[strides](case.species.int())
    assert_same(
        with_gradients(case.ours, strided, LAYOUTS[strides](upstream)),
        with_gradients(case.ours, inputs, upstream),
    )


@pytest.mark.parametrize(
    "sizes",
    [{"nodes": 0}, {"channels": 0}, {"components": (0, 2)}, {"components": (2, 0)}],
    ids=str,
)
def test_nothing_there(sizes, device):
    case = Contraction(**sizes, device=device)
    inputs = case.inputs()
    assert_all_close(with_gradients(case.ours, inputs), with_gradients(case.naive, inputs))


def test_an_antisymmetric_polynomial_is_zero(device):
    square = torch.tensor([[0.0, 1], [-1, 0]]).view(1, 2, 2, 1)
    x, w = torch.ones(2, 3, 2, device=device), torch.ones(1, 1, 3, device=device)
    assert contract(Polynomial([square]), x, w, torch.zeros(2).long()).tolist() == [[[0]] * 3] * 2


@pytest.mark.large
def test_the_same_bits_on_any_number_of_threads(device):
    case = Contraction(nodes=700, channels=40, components=(6, 3), device=device)
    inputs, runs, threads = case.inputs(torch.float32), [], torch.get_num_threads()
    try:
        for count in 1, 2, 7:
            torch.set_num_threads(count)
            runs.append([*with_gradients(case.ours, inputs), *force_training(case.ours, inputs)])
    finally:
        torch.set_num_threads(threads)
    assert_same(runs[1:], runs[:1] * 2)


@pytest.mark.large
def test_no_pass_allocates_components_squared():
    case = Contraction(nodes=50, channels=16, components=(12, 1))
    inputs, squares = case.inputs(), 50 * 16 * 12**2 * 8
    assert largest_allocation(lambda: force_training(case.naive, inputs)) >= squares
    assert largest_allocation(lambda: force_training(case.ours, inputs)) <= squares / 12
