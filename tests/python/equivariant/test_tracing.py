"""The equivariant operators under TorchScript, compile and export, and as saved files."""

import keyreduce
import pytest
import torch
from keyreduce import SparseGraph
from keyreduce.equivariant import (
    Polynomial,
    RadialTable,
    TensorProduct,
    contract,
    convolve,
)
from support.assertions import assert_all_close
from support.equivariant import Contraction, Convolution, Layers, layer_arguments, small_table, wavy
from support.paths import ROOT
from support.tracing import (
    assert_opcheck_passes,
    each_backend,
    exported,
    load_scripted,
    saved_and_loaded,
    script,
)

pytestmark = pytest.mark.no_kernels
FIXTURES = ROOT / "tests/fixtures/equivariant-1"


def assert_same_model(traced, model, sizes=((5, 9), (6, 13), (3, 0))):
    for nodes, edges in sizes:
        inputs = layer_arguments(nodes, edges)
        outs = traced(*inputs), model(*inputs)
        assert_all_close(*([out, *torch.autograd.grad(out.sum(), inputs[:2])] for out in outs))


def test_torchscript():
    model = Layers()
    assert_same_model(saved_and_loaded(script(model)), model)


def test_torchscript_builds_a_product_and_a_polynomial():
    def function(x: torch.Tensor) -> torch.Tensor:
        ones = torch.ones(1, 1, 1)
        product = TensorProduct([(1, 1)], [1], [(1, 1)], [(0, 0, 0)], [ones]).to(x.device)
        graph = SparseGraph.from_edge_index(torch.zeros(2, 1).long(), 1)
        out = convolve(graph, product, x, x, x).unsqueeze(0)
        return contract(
            Polynomial([ones.unsqueeze(0)]).to(x.device), out, ones, torch.zeros(1).long()
        )

    assert script(function)(torch.full((1, 1), 2.0)).item() == 64


@each_backend
def test_compile(backend):
    torch.compiler.reset()
    model = Layers()
    assert_same_model(
        torch.compile(model, backend=backend, fullgraph=True, dynamic=True),
        model,
        [(5, 9), (6, 13)],
    )


@pytest.mark.parametrize("decompose", [False, True])
def test_export(decompose):
    model = Layers()
    assert_same_model(exported(model, *layer_arguments(4, 11), decompose=decompose), model)


def test_opcheck():
    case, other = Convolution(small_table(), types=[0, 1, 2, 0, 1, 2, 0]), Contraction()
    x, y, w = case.inputs()
    operands = [x, y, case.ours(x, y, w)[0].detach().requires_grad_(), w]
    stored = case.graph.tensors(), case.product.tensors(), []
    ops = torch.ops.reduce
    assert_opcheck_passes(ops._convolve, *stored, operands, [0, 1, 2, 3, 15], True, torch.float64)
    x, w = other.inputs()
    operands = [x, w, other.ours(x, w)[0].detach().requires_grad_(), x.detach().cos()]
    assert_opcheck_passes(ops._contract, other.polynomial.tensors(), other.species, operands, 7)
    _, _, knots, basis, _, _ = RadialTable.fit(wavy(1), 0, 1).tensors()
    assert_opcheck_passes(ops._spline_basis, knots, basis, torch.rand(5, requires_grad=True), 1)


def test_the_current_formats_have_fixtures():
    model = Layers()
    for name, held in model.named_children():
        assert held()[0].shape == torch.load(FIXTURES / f"{name}.pt")[0].shape


def test_saved_tables_and_models():
    inputs, weights, expected = torch.load(FIXTURES / "expected.pt")
    model = Layers()
    model.weights = weights
    for name in "product", "table", "polynomial":
        setattr(model, name, keyreduce.Buffers(torch.load(FIXTURES / f"{name}.pt")))
    programs = (
        model,
        load_scripted(FIXTURES / "scripted.pt"),
        torch.export.load(FIXTURES / "exported.pt2").module(),
    )
    assert_all_close([program(*inputs) for program in programs], [expected] * 3)
