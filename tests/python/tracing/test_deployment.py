"""Every operator gives its eager result however torch runs it, and plans and graphs travel."""

import copy
import io

import keyreduce
import pytest
import torch
from keyreduce import Buffers, Plan, SparseGraph
from support.assertions import assert_all_close, assert_close, assert_same
from support.cmake_projects import build
from support.processes import run
from support.scriptable_calls import FUNCTIONS, all_together, arguments
from support.tracing import Module, exported, saved_and_loaded, script
from torch.autograd import functional

pytestmark = pytest.mark.no_kernels
each_function = pytest.mark.parametrize("function", FUNCTIONS)


def assert_equals_eager(other, function):
    for rows in (9, 9, 9, 14):
        x, index = arguments(rows)
        results = [run(x.requires_grad_(), index) for run in (other, function)]
        assert_all_close(*([y, *torch.autograd.grad(y.square().sum(), x)] for y in results))


@each_function
def test_scripted(function):
    assert_equals_eager(saved_and_loaded(script(function)), function)


@pytest.mark.slow
@each_function
def test_compiled(function):
    torch.compiler.reset()
    assert_equals_eager(torch.compile(function, fullgraph=True, dynamic=True), function)


@pytest.mark.slow
@each_function
def test_exported(function):
    assert_equals_eager(exported(function, *arguments(11), decompose=True), function)


@each_function
def test_func_transforms(function):
    x, index = arguments(6)

    def total(x):
        return function(x, index).square().sum()

    tangent, batch = torch.randn_like(x), torch.randn(2, *x.shape, dtype=x.dtype)
    gradient = functional.jacobian(total, x)
    assert_close(torch.func.grad(total)(x), gradient)
    assert_close(torch.func.jvp(total, (x,), (tangent,))[1], (gradient * tangent).sum())
    assert_close(torch.func.vmap(total)(batch), torch.stack([total(one) for one in batch]))
    torch.testing.assert_close(torch.func.hessian(total)(x), functional.hessian(total, x))


@each_function
def test_inference_mode_and_autocast(function):
    x, index = arguments(9, torch.float32)
    expected = function(x, index)
    with torch.inference_mode():
        assert_same(function(x.clone(), index.clone()), expected)
    with torch.autocast("cpu"):
        assert_same(function(x, index), expected)


@pytest.mark.slow
def test_an_aotinductor_package_runs_from_cpp(tmp_path):
    inputs = arguments(11)
    rows = ({0: torch.export.Dim.DYNAMIC},) * 2
    program = torch.export.export(Module(all_together), inputs, dynamic_shapes=(rows,))
    package = torch._inductor.aoti_compile_and_package(
        program, package_path=str(tmp_path / "model.pt2")
    )
    runner = build("package", tmp_path / "build") / "run_package"
    for count in (11, 20):
        inputs = arguments(count)
        torch.save(list(inputs), tmp_path / "in.pt")
        run(runner, package, tmp_path / "in.pt", tmp_path / "out.pt")
        assert_all_close(torch.load(tmp_path / "out.pt"), all_together(*inputs))


INDEX = torch.tensor([2, 0, 2, 1])
X = torch.tensor([1.0, 2.0, 4.0, 8.0])


def made(kind):
    if kind is Plan:
        return Plan(INDEX, 0)
    return SparseGraph((4, 3), torch.arange(4), INDEX).with_schedule(None, 2).prepare()


def sums_of(one):
    if isinstance(one, Plan):
        return one.reduce(X)[0].tolist()
    return keyreduce.gspmm(one, "copy_lhs", "sum", X).tolist()


def through_a_file(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file)
    file.seek(0)
    return torch.load(file, **options)


def through_a_state_dict(one):
    buffers = Buffers([])
    buffers.load_state_dict(through_a_file(Buffers(one.tensors()).state_dict()))
    return one.from_tensors(buffers())


each_kind = pytest.mark.parametrize("kind", [Plan, SparseGraph])


@each_kind
@pytest.mark.parametrize(
    "journey",
    [
        copy.deepcopy,
        through_a_state_dict,
        lambda one: one.to("cpu"),
        lambda one: one.from_tensors(through_a_file(one.tensors(), weights_only=True)),
        lambda one: through_a_file(one, weights_only=False),
    ],
)
def test_a_plan_or_graph_survives(journey, kind):
    assert sums_of(journey(made(kind))) == [2, 8, 5]


class Samples(torch.utils.data.Dataset):
    def __init__(self, kind):
        self.kind, self.held = kind, made(kind)

    def __len__(self):
        return 2

    def __getitem__(self, _):
        return made(self.kind), sums_of(self.held)


@each_kind
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_use_and_make_them(start, kind):
    loader = torch.utils.data.DataLoader(
        Samples(kind), batch_size=None, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert [(sums_of(one), sums) for one, sums in loader] == [([2, 8, 5], [2, 8, 5])] * 2
