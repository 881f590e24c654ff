"""`convolve` beside e3nn, at the sizes of the layers of real models."""

import keyreduce
import pytest
import torch
from keyreduce.equivariant import TensorProduct, convolve
from support.equivariant import force_training, with_gradients

o3 = pytest.importorskip("e3nn.o3", reason="needs e3nn")
pytestmark = pytest.mark.large

# The irreps of the nodes and the greatest l of the harmonics. In SevenNet everything is even.
LAYERS = {
    "MACE small": ("128x0e", 3),
    "MACE medium": ("128x0e + 128x1o", 3),
    "MACE large": ("128x0e + 128x1o + 128x2e", 3),
    "SevenNet-0": ("128x0e + 64x1e + 32x2e", 2),
    "SevenNet-l3i5": ("128x0e + 64x1e + 32x2e + 32x3e", 3),
    "l = 4": ("32x0e + 32x1o + 32x2e + 32x3o + 32x4e", 4),
}


def layer_of(name, dtype):
    nodes, top = o3.Irreps(LAYERS[name][0]), LAYERS[name][1]
    harmonics = o3.Irreps.spherical_harmonics(top, 1 if "SevenNet" in name else -1)
    paths = [
        (a, b, (channels, out))
        for a, (channels, first) in enumerate(nodes)
        for b, (_, second) in enumerate(harmonics)
        for out in first * second
        if out in harmonics
    ]
    instructions = [(a, b, c, "uvu", True) for c, (a, b, _) in enumerate(paths)]
    torch.set_default_dtype(dtype)
    try:
        outs = o3.Irreps([out for _, _, out in paths])
        return o3.TensorProduct(nodes, harmonics, outs, instructions, shared_weights=False)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)], ids=str
)
def test_three_orders_match(name, dtype, device):
    module = layer_of(name, dtype).to(device)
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
