"""Helpers that differentiate a function from float tensors to a tuple of tensors."""

import torch
from torch.autograd import grad, gradcheck, gradgradcheck


def energy(function):
    """A scalar whose derivatives of every order mix all rows of a group."""
    return lambda *inputs: sum(output.sin().sum() for output in function(*inputs))


def check_two_orders(function, inputs):
    assert gradcheck(
        function,
        inputs,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )
    assert gradgradcheck(
        function, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True
    )


def third_derivatives(function, inputs):
    scalar = energy(function)(*inputs)
    for _ in range(3):
        derivatives = grad(scalar, inputs, create_graph=True)
        # The logarithm keeps repeated squares within the tolerance's reach.
        scalar = sum(derivative.square().sum() for derivative in derivatives).log1p()
    return derivatives


def _grad(function, inputs):
    return torch.func.grad(energy(function), tuple(range(len(inputs))))(*inputs)


def _jvp(function, inputs):
    return torch.func.jvp(function, inputs, tuple(x.cos() for x in inputs))[1]


def _jvp_of_jvp(function, inputs):
    return _jvp(lambda *xs: _jvp(function, xs), inputs)


def _hessian(function, inputs):
    rows = torch.func.hessian(energy(function), tuple(range(len(inputs))))(*inputs)
    return [part for row in rows for part in row]


def _per_sample_grad(function, inputs):
    batches = [torch.stack([x, x.cos(), -x]) for x in inputs]
    return torch.vmap(lambda *xs: _grad(function, xs))(*batches)


TRANSFORMS = [_grad, _jvp, _hessian, _jvp_of_jvp, _per_sample_grad]


def of_one_input(function, inputs, position):
    return lambda x: function(*inputs[:position], x, *inputs[position + 1 :])
