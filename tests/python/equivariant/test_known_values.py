"""Small inputs that other fused tensor products have got wrong, with e3nn's answers in float64."""

import math
from itertools import combinations

import keyreduce
import pytest
import torch
from keyreduce.equivariant import TensorProduct, convolve
from support.assertions import assert_close, raises
from support.cmake_projects import build
from support.processes import run
from support.tracing import each_backend, saved_and_loaded, script

ONE = torch.ones(1, 1, 1)


@pytest.fixture
def o3():
    return pytest.importorskip("e3nn.o3", reason="needs e3nn")


@pytest.fixture(autouse=True)
def _float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def layer(o3, nodes, edges, outs, instructions=((0, 0, 0, "uvu", True),), **options):
    options = {"shared_weights": False, "internal_weights": False} | options
    return o3.TensorProduct(nodes, edges, outs, list(instructions), **options)


def loops(count, device="cpu", nodes=1):
    """That many edges from node 0 to itself."""
    return keyreduce.SparseGraph.from_edge_index(torch.zeros(2, count, device=device).long(), nodes)


def rows(*lists, device="cpu"):
    return [
        torch.tensor([one], dtype=torch.float64, device=device).requires_grad_() for one in lists
    ]


def scalar_product():
    return TensorProduct([(1, 1)], [1], [(1, 1)], [(0, 0, 0)], [ONE])


def test_two_scalar_blocks_times_l_3(o3, device):
    paths = [(0, 0, 0, "uvu", True), (1, 0, 1, "uvu", True)]
    product = TensorProduct.from_e3nn(layer(o3, "0e + 0e", "3o", "3o + 3o", paths))
    inputs = rows([2, 3], [1] * 7, [1, 10], device=device)
    out = convolve(loops(1, device), product, *inputs)
    assert_close(out, [[2] * 7 + [30] * 7])
    gradients = torch.autograd.grad(out.sum(), inputs)
    assert_close(torch.cat(gradients, 1), [[7, 70, *[32] * 7, 14, 21]])


@pytest.mark.parametrize(
    "trained", [c for n in (1, 2, 3) for c in combinations(range(3), n)], ids=str
)
def test_second_derivatives_when_only_some_inputs_need_gradients(trained, device):
    values = [2, 3, 5]
    inputs = [
        one.requires_grad_(i in trained) for i, one in enumerate(rows([2], [3], [5], device=device))
    ]
    out = convolve(loops(1, device), scalar_product(), *inputs)
    assert out.item() == 30
    gradients = torch.autograd.grad(out, [inputs[i] for i in trained], create_graph=True)
    assert [one.item() for one in gradients] == [30 / values[i] for i in trained]
    for i, gradient in zip(trained, gradients, strict=True):
        for j in set(trained) - {i}:
            (second,) = torch.autograd.grad(gradient, inputs[j], retain_graph=True)
            assert second.item() == values[3 - i - j]


@pytest.mark.large
def test_expanded_upstream_gradients(device):
    x, y, w = rows([2], [3], [5], device=device)
    y, w = y.expand(3000, 1), w.expand(3000, 1)
    total = convolve(loops(3000, device), scalar_product(), x, y, w).sum()
    dx, dw = torch.autograd.grad(total, [x, w], create_graph=True)
    assert (total.item(), dx.item()) == (90_000, 45_000)
    assert torch.autograd.grad(dw.sum(), x)[0].item() == 9000


@pytest.mark.parametrize("nodes", [3, 1, 0], ids=["no edges", "a lone atom", "an empty domain"])
def test_nothing_there_gives_zeros_and_not_none(nodes, device):
    inputs = [torch.ones(count, 1, device=device, requires_grad=True) for count in (nodes, 0, 0)]
    out = convolve(loops(0, device, nodes), scalar_product(), *inputs)
    first = torch.autograd.grad(out.sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum(one.sum() for one in first), inputs)
    for tensor, count in zip([out, *first, *second], [nodes, *[nodes, 0, 0] * 2], strict=True):
        assert tensor.tolist() == [[0]] * count


@pytest.mark.parametrize("channels", [1, 3, 10, 33])
def test_any_number_of_channels(o3, channels, device):
    module = layer(o3, f"{channels}x1o", "1o", f"{channels}x2e").to(device)
    inputs = [torch.randn(1, width, device=device) for width in (3 * channels, 3, channels)]
    out = convolve(loops(1, device), TensorProduct.from_e3nn(module), *inputs)
    assert_close(out, module(*inputs))


@pytest.mark.parametrize(
    ("edges", "instruction", "options", "fragments"),
    [
        ("1o", ("uvw", True), {}, ["instruction 0 (2x0e x 1x1o -> 2x1o)", "'uvu'", "'uvw'"]),
        ("2x1o", ("uvu", True), {}, ["instruction 0", "one channel", "got 2"]),
        ("1o", ("uvu", False), {}, ["instruction 0", "a weight"]),
        ("1o", ("uvu", True), {"shared_weights": True}, ["shared_weights=True"]),
        (
            "1o",
            ("uvu", True),
            {"shared_weights": True, "internal_weights": True},
            ["internal_weights=True"],
        ),
    ],
)
def test_what_a_table_cannot_express_is_refused(o3, edges, instruction, options, fragments):
    module = layer(o3, "2x0e", edges, "2x1o", [(0, 0, 0, *instruction)], **options)
    with raises(ValueError, "from_e3nn", *fragments):
        TensorProduct.from_e3nn(module)


@pytest.mark.parametrize(
    ("layout", "expected"), [("mul_ir", [1, 2, 3, 40, 50, 60]), ("ir_mul", [1, 20, 3, 40, 5, 60])]
)
def test_the_two_layouts(o3, layout, expected, device):
    product = TensorProduct.from_e3nn(layer(o3, "2x1o", "0e", "2x1o"), layout)
    inputs = rows([1, 2, 3, 4, 5, 6], [1], [1, 10], device=device)
    assert_close(convolve(loops(1, device), product, *inputs), [expected])


def test_normalisation_and_sign(o3):
    dot, cross = (TensorProduct.from_e3nn(layer(o3, "1o", "1o", out)) for out in ("0e", "1e"))
    assert_close(convolve(loops(1), dot, *rows([1, 2, 3], [4, 5, 6], [1])), [[32 / math.sqrt(3)]])
    assert_close(convolve(loops(1), cross, *rows([1, 0, 0], [0, 1, 0], [1])), [[0, 0, 0.5**0.5]])


def test_casting_a_model_does_not_round_the_coefficients(o3):
    held = keyreduce.Buffers(TensorProduct.from_e3nn(layer(o3, "1o", "1o", "0e")).tensors())
    product = TensorProduct.from_tensors(held.float().double()())
    out = convolve(loops(1), product, *rows([1, 2, 3], [4, 5, 6], [1]))
    assert out.item() == pytest.approx(32 / math.sqrt(3), rel=1e-15)


class Scalars(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.product = keyreduce.Buffers(scalar_product().tensors())
        self.edges = keyreduce.Buffers(loops(1).prepare().tensors())

    def forward(self, x: torch.Tensor, y: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        graph = keyreduce.SparseGraph.from_tensors(self.edges())
        return convolve(graph, TensorProduct.from_tensors(self.product()), x, y, w)


@each_backend
@pytest.mark.no_kernels
def test_compiling_keeps_autograd(backend):
    inputs = rows([2], [3], [5])
    out = torch.compile(Scalars(), backend=backend, fullgraph=True)(*inputs)
    assert torch.autograd.grad(out, inputs[2])[0].item() == 6


def test_a_saved_script_runs():
    assert saved_and_loaded(script(Scalars()))(*rows([2], [3], [5])).item() == 30


@pytest.mark.slow
@pytest.mark.no_kernels
def test_a_package_runs_without_python(tmp_path):
    inputs = [one.detach() for one in rows([2], [3], [5])]
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(Scalars(), tuple(inputs)), package_path=str(tmp_path / "model.pt2")
    )
    torch.save(inputs, tmp_path / "in.pt")
    runner = build("package", tmp_path / "build") / "run_package"
    run(runner, package, tmp_path / "in.pt", tmp_path / "out.pt")
    assert torch.load(tmp_path / "out.pt")[0].item() == 30
