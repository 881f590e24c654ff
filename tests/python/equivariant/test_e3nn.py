"""`convolve` beside e3nn, at the sizes of the layers of real models."""

import keyreduce
import pytest
import torch
from equivariant.layers import LAYERS, layer_of
from keyreduce.equivariant import TensorProduct, convolve
from support.equivariant import force_training, with_gradients

pytest.importorskip("e3nn.o3", reason="needs e3nn")
pytestmark = pytest.mark.large


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)], ids=str
)
def test_three_orders_match(name, dtype, device):
    module = layer_of(*LAYERS[name], dtype).to(device)
    src, dst = edge_index = torch.randint(6, (2, 40), device=device)
    graph, product = (
        keyreduce.SparseGraph.from_edge_index(edge_index, 6),
        TensorProduct.from_e3nn(module),
    )
    shapes = (6, module.irreps_in1.dim), (40, module.irreps_in2.dim), (40, module.weight_numel)
    inputs = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes
    ]

    def theirs(x, y, w):
        return (x.new_zeros(6, module.irreps_out.dim).index_add(0, dst, module(x[src], y, w)),)

    def orders(function):
        def first(*given):
            energy = function(*given)[0].square().mean()
            return torch.autograd.grad(energy, given[1], create_graph=True)

        return [
            *with_gradients(function, inputs),
            *force_training(function, inputs),
            *force_training(first, inputs),
        ]

    for actual, expected in zip(
        orders(lambda *xs: (convolve(graph, product, *xs),)), orders(theirs), strict=True
    ):
        margin = 100 * torch.finfo(dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=0, atol=margin)
