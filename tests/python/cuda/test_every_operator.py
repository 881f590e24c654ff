"""Each row of the contract table in float32 on each device, beside float64 on the CPU.

Every public operator must have such a row, so none can be left out of a run on a GPU.
"""

import pytest
import torch
from support.contracts import OPERATORS, Structure

pytestmark = pytest.mark.no_kernels


def three_orders(name, index, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    with index.device:
        results = OPERATORS[name](Structure(index), *inputs)
    results = results if isinstance(results, tuple) else (results,)
    assert all(result.device == index.device for result in results)
    loss = sum(result.sin().sum() for result in results)
    first = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
    loss = sum(gradient.square().sum() for gradient in first)
    second = torch.autograd.grad(loss, inputs, materialize_grads=True)
    return [tensor.detach().to("cpu", torch.float64) for tensor in (*results, *first, *second)]


@pytest.mark.parametrize("name", OPERATORS)
def test_three_orders_match_float64_on_the_cpu(name, device):
    index, inputs = torch.randperm(40) % 3, torch.randn(2, 40, 4) / 2
    actual = three_orders(name, index.to(device), *inputs.to(device))
    for got, wanted in zip(actual, three_orders(name, index, *inputs.double()), strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-3 * wanted.abs().max().item())
