"""`export_with_gradients` gives autograd's results at every size, or says why it cannot."""

import copy
import functools
import io
import re
import sys

import keyreduce
import pytest
import torch
from keyreduce import export_with_gradients
from support.assertions import assert_all_close
from support.cmake_projects import build
from support.processes import TOOLS, run
from torch.export import Dim

pytestmark = pytest.mark.no_kernels


class Potential(torch.nn.Module):
    """Gives the energy of each system. Its gradient by the strain is minus the virial."""

    def __init__(self):
        super().__init__()
        self.filter = torch.nn.Linear(1, 4).double()

    def forward(self, positions, strain, edges, systems):
        graph = keyreduce.SparseGraph.from_edge_index(edges, positions.shape[0])
        moved = positions @ strain
        squares = keyreduce.gsddmm(graph, "sub", moved, moved).square().sum(1, keepdim=True)
        features = keyreduce.gspmm(graph, "mul", "sum", moved[:, :1], self.filter(squares).sin())
        return keyreduce.by_key(features.cos().sum(1), systems, 0)[0]


def structure(atoms, edges):
    strain = torch.eye(3).double() + 0.1 * torch.randn(3, 3).double()
    ids = torch.randint(atoms, (2, edges)), torch.randint(3, (atoms,))
    return torch.randn(atoms, 3).double(), strain, *ids


SIZES = [(3, 3), (2, 9), (11, 40), (5, 1), (5, 0), (1, 0)]


def by_autograd(model, inputs, wrt):
    inputs = [one.clone().requires_grad_(at in wrt) for at, one in enumerate(inputs)]
    output = model(*inputs)
    return [output, *torch.autograd.grad(output.sum(), [inputs[at] for at in wrt])]


def test_a_saved_program_works_at_other_sizes():
    # In this example, the numbers of atoms, of edges and of coordinates are equal by chance.
    model = Potential()
    program = saved_and_loaded(export_with_gradients(model, structure(3, 3), [0, 1]))
    for sizes in SIZES:
        inputs = structure(*sizes)
        assert_all_close(program(*inputs), by_autograd(model, inputs, [0, 1]))


@pytest.mark.slow
def test_a_package_works_at_other_sizes_from_python_and_cpp(tmp_path):
    model = Potential()
    program = export_with_gradients(model, structure(6, 10), [0, 1])
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    package = torch._inductor.aoti_load_package(path)
    runner = build("package", tmp_path / "build") / "run_package"
    for sizes in SIZES:
        inputs = structure(*sizes)
        torch.save(list(inputs), tmp_path / "in.pt")
        run(runner, path, tmp_path / "in.pt", tmp_path / "out.pt")
        for outputs in package(*inputs), torch.load(tmp_path / "out.pt"):
            assert_all_close(outputs, by_autograd(model, inputs, [0, 1]))

    # This process stands for an engine that knows nothing of keyreduce.
    load = f"import torch; torch._C._aoti.AOTIModelPackageLoader({path!r}, 'model', False, 1, -1)"
    assert "Could not find schema for reduce::" in run(sys.executable, "-c", load, succeeds=False)
    run(sys.executable, "-c", load, env=TOOLS | {"LD_PRELOAD": keyreduce.library_path})


def test_the_program_is_frozen_and_the_model_is_unchanged():
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight.data = torch.tensor([[2.0, 3.0]])
    with torch.inference_mode():
        program = export_with_gradients(model, [torch.ones(4, 2)], 0).module()
    assert model.weight.requires_grad
    model.weight.data.zero_()
    output, gradient = program(torch.tensor([[1.0, 10.0]]))
    assert (output.tolist(), gradient.tolist()) == ([[32]], [[2, 3]])
    assert not output.requires_grad


def test_gradients_follow_wrt_and_an_unused_input_gets_zeros():
    same = torch.ones(4)
    program = export_with_gradients(lambda x, y, z: x * y, [same] * 3, (1, 2, 0)).module()
    results = program(torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0]), torch.ones(3))
    assert [one.tolist() for one in results] == [[3, 8], [1, 2], [0, 0, 0], [3, 4]]


@pytest.mark.parametrize("as_keywords", [False, True])
def test_dynamic_shapes_allow_a_size_that_is_always_one(as_keywords):
    shapes = {"x": {0: Dim("rows")}, "scale": None}
    program = export_with_gradients(
        lambda x, scale: x * scale,
        [torch.ones(4, 1), torch.ones(1)],
        [1],
        shapes if as_keywords else list(shapes.values()),
    )
    output, gradient = program.module()(torch.ones(7, 1), torch.tensor([2.0]))
    assert (output.tolist(), gradient.tolist()) == ([[2]] * 7, [7])


def by_chance(x, y):
    return x * y if x.shape == y.shape else x * y.sum()


@pytest.mark.parametrize(
    ("model", "shapes", "message"),
    [
        (torch.sin, [(1, 3)], r"\[0\].shape\[0\] is 1.*at least 2.*dynamic_shapes"),
        (torch.sin, [(4, 0)], r"\[0\].shape\[1\] is 0"),
        (lambda x: x / len(x), [(4, 3)], r"\[0\].shape\[0\] can vary.*at 4.*len\(x\)"),
        (lambda x, y: x * y / len(x), [(4,), (4,)], r"\[0\].shape\[0\] and .*\[1\].* can vary"),
        (by_chance, [(4,), (4,)], "by chance.*in which they differ"),
    ],
)
def test_an_example_that_would_freeze_a_size_is_refused(model, shapes, message):
    with pytest.raises(ValueError, match=message):
        export_with_gradients(model, [torch.ones(shape) for shape in shapes], [0])


@pytest.mark.parametrize(("model", "size"), [(lambda x: x / len(x), 4), (torch.sin, 1)])
def test_a_size_that_is_declared_dynamic_is_not_frozen_in_silence(model, size):
    with pytest.raises(ValueError, match=r"speciali[sz]ed"):
        export_with_gradients(model, [torch.ones(size)], [0], [{0: Dim.DYNAMIC}])


def saved_and_loaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file).module()


# Each case is a model, and the numbers of rows that its program must refuse.
BRANCHES = {
    "max": (lambda x: x.square().sum() / max(x.shape[0] - 1, 1), {0, 1}),
    "sym_max": (lambda x: (x.sum() + 1) / torch.sym_max(x.shape[0], 1), {0}),
    "if": (lambda x: 2 * x if x.shape[0] == 1 else x.sin(), {1}),
    "empty": (lambda x: x.sin().mean(0) if x.numel() else x.sum(0), {0}),
    "slice": (lambda x: x[:2].sin(), {0, 1}),
    "first row": (lambda x: x[0].sin(), {0}),
    "squeeze": (lambda x: x.squeeze(0).sum(0), {1}),
    "range": (lambda x: 2 * x if x.shape[0] > 5 else x, {0, 1, 2, 3, 5}),
    "ratio": (lambda x: 2 * x if x.shape[0] / 2 > 2.2 else x, {0, 1, 2, 3}),
    "odd": (lambda x: 2 * x if x.shape[0] % 2 else x, {1, 3, 5}),
    "unequal": (lambda x: 2 * x if x.shape[0] != 64 else x, {64}),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_program_is_right_or_refuses(name):
    model, refused = BRANCHES[name]
    program = export_with_gradients(model, [torch.ones(6, 3)], 0, [{0: Dim.AUTO}])
    program = saved_and_loaded(program)
    for rows in (0, 1, 2, 3, 5, 6, 64):
        x = torch.randn(rows, 3)
        if rows in refused:
            with pytest.raises((AssertionError, RuntimeError, ValueError), match=r"shape|size"):
                program(x)
        else:
            assert_all_close(program(x), by_autograd(model, [x], [0]))


def test_sizes_that_are_wrong_only_together():
    def model(x, y):
        return x.sum() + y.sum() / max(x.shape[0] + y.shape[0] - 2, 1)

    program = export_with_gradients(model, [torch.ones(4), torch.ones(6)], 1).module()
    assert program(torch.ones(1), torch.ones(3))[0] == 2.5
    with pytest.raises(ValueError, match="not 0 or 1 together"):
        program(torch.ones(1), torch.ones(1))


def test_a_branch_on_a_size_draws_a_warning():
    with pytest.warns(UserWarning, match=r"only inputs with inputs\[0\].shape\[0\] != 64"):
        export_with_gradients(BRANCHES["unequal"][0], [torch.ones(8)], 0)


@pytest.mark.slow
def test_a_package_checks_its_own_inputs(tmp_path):
    def model(x, weights):
        rows = x.shape[0]
        return (
            (x @ torch.arange(3.0) * weights).square() / max(rows - 1, 1) * (1 if rows != 64 else 2)
        )

    with pytest.warns(UserWarning, match="!= 64"):
        program = export_with_gradients(model, [torch.ones(6, 3), torch.ones(6)], 0)
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    package = torch._inductor.aoti_load_package(path)
    runner = build("package", tmp_path / "build") / "run_package"

    def from_cpp(inputs, **options):
        torch.save(inputs, tmp_path / "in.pt")
        return run(runner, path, tmp_path / "in.pt", tmp_path / "out.pt", **options)

    x, weights = torch.randn(5, 3), torch.randn(5)
    for inputs in [x.t().contiguous().t(), weights], [x, torch.ones(()).expand(5)]:
        from_cpp(inputs)
        for outputs in package(*inputs), torch.load(tmp_path / "out.pt"):
            assert_all_close(outputs, by_autograd(model, inputs, [0]))
    for inputs, message in [
        ([x.double(), weights], "input 0 must have the type Float, as the example had, got Double"),
        ([x, weights[:4]], "input 1 must have the shape [5], got [4]"),
        ([x[:, :2], weights], "input 0 must have the shape [5, 3], got [5, 2]"),
        ([x[:, :, None], weights], "got [5, 3, 1]"),
        ([x[:1], weights[:1]], "inputs[0].shape[0] != 1"),
        ([torch.ones(64, 3), torch.ones(64)], "inputs[0].shape[0] != 64"),
    ]:
        with pytest.raises(RuntimeError, match=re.escape(message)):
            package(*inputs)
        assert message in from_cpp(inputs, succeeds=False)


class Restless(torch.nn.Module):
    """Changes its own state in each way that a forward pass can."""

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(3)
        self.scale = torch.nn.Parameter(torch.ones(3))
        self.register_buffer("average", torch.zeros(3))
        self.steps, self.calls, self.history = torch.zeros(2), 0, []

    def forward(self, x):
        self.steps.add_(1)
        self.scale.data.mul_(1.5)
        self.average = 0.5 * (self.average + x.detach().mean(0))
        self.calls += 1
        self.history.append(x)
        self.latest = x
        return self.norm(x) * self.scale


@pytest.mark.parametrize("form", ["module", "method", "closure", "partial"])
def test_a_model_that_changes_itself_is_put_back(form):
    model = Restless()
    before, names = copy.deepcopy(model.state_dict()), set(vars(model))
    given = {
        "module": model,
        "method": model.forward,
        "closure": lambda x: model(x).sin(),
        "partial": functools.partial(Restless.forward, model),
    }[form]
    export_with_gradients(given, [torch.randn(6, 3)], 0)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model.steps.tolist(), model.calls, model.history) == ([0, 0], 0, [])
    assert set(vars(model)) == names
    assert all(parameter.requires_grad for parameter in model.parameters())


X = torch.ones(4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((3, [X], [0]), TypeError, "model must be callable"),
        ((torch.sin, X, [0]), TypeError, "example_inputs must be a list of tensors, got Tensor"),
        ((torch.sin, [X], [True]), TypeError, "wrt must be an integer or a list of integers"),
        ((torch.sin, [X], []), ValueError, "wrt must hold positions among the 1"),
        ((torch.sin, [X], [1]), ValueError, "wrt must hold positions among the 1"),
        ((torch.sin, [X], [-1]), ValueError, "wrt must hold positions among the 1"),
        ((torch.sin, [X.long()], [0]), TypeError, "input 0 is torch.int64"),
        ((lambda x: (x, x), [X], [0]), TypeError, "one floating-point tensor, got tuple"),
        ((torch.argmax, [X], [0]), TypeError, "one floating-point tensor, got torch.int64"),
        ((torch.detach, [X], [0]), ValueError, "depends on none of the inputs"),
        ((torch.sin, [X], [0], [None, None]), ValueError, "an entry for each of the 1"),
        ((lambda x: x, [X], [0], {"y": None}), ValueError, r"must have the keys \['x'\]"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"keyreduce.export_with_gradients: .*{message}"):
        export_with_gradients(*arguments)
