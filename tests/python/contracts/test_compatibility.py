"""What earlier releases stored still loads, and no operator's schema changes unnoticed."""

import keyreduce
import pytest
import torch
from keyreduce import equivariant
from support.assertions import assert_all_close
from support.paths import FIXTURES
from support.tracing import load_scripted

pytestmark = pytest.mark.no_kernels


def each_folder(kind):
    folders = sorted(FIXTURES.glob(f"{kind}-*"))
    assert folders, kind
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


each_version = each_folder("version")


def unpickled(folder):
    return torch.load(folder / "objects.pt", weights_only=False)


def test_the_schemas_are_those_listed():
    """A line may be added to the list, or gain an argument with a default. None may go."""
    registered = [
        str(schema)
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.split("::")[0] in ("reduce", "reduce_cuda_cpp")
    ]
    assert sorted(registered) == (FIXTURES / "schemas.txt").read_text().splitlines()


def test_the_current_formats_have_fixtures():
    ids = torch.tensor([[0], [0]])
    current = {
        "plan": keyreduce.Plan(ids, 0),
        "graph": keyreduce.SparseGraph.from_edge_index(ids, 1),
    }
    current["hag"] = keyreduce.hag.build(current["graph"])
    for name, one in current.items():
        markers = [torch.load(file)[0].shape for file in FIXTURES.glob(f"version-*/{name}.pt")]
        assert one.tensors()[0].shape in markers


def assert_is_the_small_plan(plan):
    x = torch.tensor([1.0, 2.0, 4.0])
    values, (gradient,) = plan.reduce(x, "sum", [10 * x])
    assert (plan.keys.tolist(), values.tolist()) == ([[3], [7]], [2, 5])
    assert (plan.gradient_keys[0].tolist(), gradient.tolist()) == ([[0, 0], [1, 1]], [40, 30])


@each_version
def test_a_saved_plan(folder):
    assert_is_the_small_plan(keyreduce.Plan.from_tensors(torch.load(folder / "plan.pt")))


def test_a_saved_open_plan():
    tensors = torch.load(FIXTURES / "open-plan-2" / "plan.pt")
    plan = keyreduce.Plan.from_tensors(tensors)
    assert (tensors[0].shape[2], plan.inverse.tolist()) == (2, [0, 2, 2])
    assert plan.reduce(torch.tensor([1.0, 2.0, 4.0]), empty=7)[0].tolist() == [1, 7, 6]


def assert_is_the_small_graph(graph):
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    out = keyreduce.rspmm(graph, torch.tensor([10.0, 100.0]), x)
    assert out.tolist() == [300, 0, 210]
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [10, 100, 100]


@each_version
def test_a_saved_graph(folder):
    graph = keyreduce.SparseGraph.from_tensors(torch.load(folder / "graph.pt"))
    assert_is_the_small_graph(graph)
    assert graph.schedule(8) == (2, 2)


def assert_is_the_small_hag(hag):
    x = torch.tensor([1.0, 2.0, 4.0, 8.0], requires_grad=True)
    out = keyreduce.hag.aggregate(hag, x)
    assert (hag.additions, hag.plain_additions, hag.used_additions, out.tolist()) == (
        3,
        7,
        3,
        [7, 7, 15],
    )
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [3, 3, 3, 1]


@each_version
def test_a_saved_hag(folder):
    assert_is_the_small_hag(keyreduce.hag.Hag.from_tensors(torch.load(folder / "hag.pt")))


@each_version
def test_saved_models(folder):
    inputs, expected = torch.load(folder / "expected.pt")
    assert_all_close(load_scripted(folder / "scripted.pt")(*inputs), expected)
    assert_all_close(torch.export.load(folder / "exported.pt2").module()(*inputs), expected)


@each_folder("scatter")
def test_saved_models_that_scatter(folder):
    (x, index), expected, gradient = torch.load(folder / "expected.pt")
    exported = torch.export.load(folder / "exported.pt2").module()
    for program in load_scripted(folder / "scripted.pt"), exported:
        results = program(x.requires_grad_(), index)
        total = sum(one.sin().sum() for one in results)
        assert_all_close([*results, *torch.autograd.grad(total, x)], [*expected, gradient])


@each_folder("pickles")
def test_pickles(folder):
    objects = unpickled(folder)
    assert_is_the_small_plan(objects["plan"])
    assert_is_the_small_plan(keyreduce.Plan.from_tensors(objects["module"][0]()))
    for state in "new", "used", "prepared":
        assert_is_the_small_graph(objects[f"{state} graph"])
    assert objects["prepared graph"].schedule(8) == (2, 2)
    assert_is_the_small_hag(objects["hag"])
    block = objects["block"].reduce_by("system")
    gradient = block.gradients["positions"]
    assert (block.values.tolist(), gradient.values.tolist()) == ([2, 5], [40, 30])
    assert (block.names, gradient.names) == (["system"], ["sample", "atom"])
    assert (objects["schedule"].tile, objects["schedule"].partitions) == (2, 3)
    assert (objects["build"].version, objects["build"].threads) == ("0.1.0", 4)


@each_folder("table-pickles")
def test_pickles_of_tables_and_numbered_plans(folder):
    objects = unpickled(folder)
    x = torch.tensor([[1.0], [2.0], [4.0]], dtype=torch.float64, requires_grad=True)
    for name in "from index", "from offsets":
        assert objects[name].reduce(x, empty=7)[0].tolist() == [[1], [7], [6]]
    # The edges 2 -> 0, 2 -> 1 and 0 -> 2 each carry v = 2 * x * distance**2, which gives 3 * v**2.
    graph, distances = objects["reversed graph"], x.new_tensor([1, 2, 3])
    ones = torch.ones_like(x)
    out = equivariant.convolve_radial(
        graph, objects["product"], x, ones, distances, objects["table"]
    )
    out = equivariant.contract(
        objects["polynomial"], out[:, None], x.new_ones(1, 1, 1), torch.zeros(3).long()
    )
    torch.testing.assert_close(out.flatten(), x.new_tensor([192, 3072, 972]))
    torch.testing.assert_close(
        torch.autograd.grad(out.sum(), x)[0], x.new_tensor([[1944], [0], [1632]])
    )


@each_folder("pyg")
def test_pickles_of_pyg_modules(folder):
    pytest.importorskip("support.pyg")
    for name, (module, inputs, expected) in unpickled(folder).items():
        assert type(module) is getattr(keyreduce.pyg, name)
        torch.testing.assert_close(module(*inputs), expected)
        if name.endswith("Conv"):  # A hook sends the layer down PyG's own path.
            module.register_message_forward_hook(lambda *_: None)
            torch.testing.assert_close(module(*inputs), expected)
