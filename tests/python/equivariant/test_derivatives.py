"""Derivatives of every order and mode, for the convolution and the contraction."""

from itertools import product

import pytest
import torch
from support.derivatives import TRANSFORMS, check_two_orders, third_derivatives
from support.equivariant import Contraction, Convolution, force_training, small_table, table_of


def tiny_table():
    return table_of([(1, 2), (2, 1)], [2], [(1, 1), (2, 2)], [(0, 0, 0), (1, 0, 1)])


CASES = {
    "convolve": lambda device: Convolution(tiny_table(), 3, (2, 2), device=device),
    "per_type": lambda device: Convolution(tiny_table(), 3, (2, 2), [0, 1, 0], device),
    "contract": lambda device: Contraction((3, 1, 4), 2, components=(2, 2), device=device),
}
each_case = pytest.mark.parametrize("name", CASES)


def assert_agree(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def halved(inputs):
    """Small inputs keep the sines of the tests' energy from magnifying rounding."""
    return tuple((one.detach() / 2).requires_grad_() for one in inputs)


@each_case
@pytest.mark.no_kernels
def test_against_finite_differences(name, device):
    case = CASES[name](device)
    check_two_orders(case.ours, case.inputs())


@each_case
def test_third_derivatives(name, device):
    case = CASES[name](device)
    inputs = halved(case.inputs())
    assert_agree(third_derivatives(case.ours, inputs), third_derivatives(case.naive, inputs))


@each_case
@pytest.mark.no_kernels
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_function_transforms(name, transform, device):
    case = CASES[name](device)
    inputs = halved(case.inputs())
    assert_agree(transform(case.ours, inputs), transform(case.naive, inputs))


@pytest.mark.parametrize(
    "trained", [one for one in product([False, True], repeat=3) if any(one)], ids=str
)
@pytest.mark.parametrize("types", [None, [0, 1, 2, 0, 1, 2, 3]], ids=["per-edge", "per-type"])
@pytest.mark.parametrize(
    "channels", [(2, 3), pytest.param((16, 32), marks=pytest.mark.large)], ids=str
)
def test_second_derivatives_of_any_subset_of_a_convolution(trained, types, channels, device):
    case = Convolution(small_table(channels=channels), types=types, device=device)
    inputs = [
        one.detach().requires_grad_(flag) for one, flag in zip(case.inputs(), trained, strict=True)
    ]
    assert_agree(force_training(case.ours, inputs), force_training(case.naive, inputs))


@pytest.mark.parametrize("trained", [(True, False), (False, True), (True, True)], ids=str)
def test_second_derivatives_of_any_subset_of_a_contraction(trained, device):
    case = Contraction(channels=19, device=device)
    inputs = [
        one.detach().requires_grad_(flag) for one, flag in zip(case.inputs(), trained, strict=True)
    ]
    assert_agree(force_training(case.ours, inputs), force_training(case.naive, inputs))


def test_one_tensor_in_several_places(device):
    case = Convolution(table_of([(2, 1)], [2], [(2, 1)], [(0, 0, 0)]), 3, (3, 3), device=device)
    inputs = halved(case.inputs()[:1])
    assert_agree(
        third_derivatives(lambda x: case.ours(x, x, x), inputs),
        third_derivatives(lambda x: case.naive(x, x, x), inputs),
    )


def test_derivatives_past_the_degree_are_zero(device):
    case = Contraction((2,), device=device)
    x, w = case.inputs()
    (derivative,), sizes = case.ours(x, w), []
    for _ in range(12):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
        sizes.append(bool(derivative.any()))
    assert sizes == [True] * 2 + [False] * 10


@each_case
@pytest.mark.no_kernels
def test_an_empty_batch(name):
    case = CASES[name]("cpu")
    inputs = case.inputs()
    (out,) = torch.vmap(case.ours)(*(one.expand(0, *one.shape) for one in inputs))
    assert out.shape == (0, *case.ours(*inputs)[0].shape)
