"""What earlier releases stored still loads, and no operator's schema changes unnoticed."""

import keyreduce
import pytest
import torch
from support.assertions import assert_all_close
from support.paths import FIXTURES
from support.tracing import load_scripted

pytestmark = pytest.mark.no_kernels
each_version = pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("version-*")), ids=lambda folder: folder.name
)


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


@each_version
def test_a_saved_plan(folder):
    plan = keyreduce.Plan.from_tensors(torch.load(folder / "plan.pt"))
    x = torch.tensor([1.0, 2.0, 4.0])
    values, (gradient,) = plan.reduce(x, "sum", [10 * x])
    assert (plan.keys.tolist(), values.tolist()) == ([[3], [7]], [2, 5])
    assert (plan.gradient_keys[0].tolist(), gradient.tolist()) == ([[0, 0], [1, 1]], [40, 30])


def test_a_saved_open_plan():
    tensors = torch.load(FIXTURES / "open-plan-2" / "plan.pt")
    plan = keyreduce.Plan.from_tensors(tensors)
    assert (tensors[0].shape[2], plan.inverse.tolist()) == (2, [0, 2, 2])
    assert plan.reduce(torch.tensor([1.0, 2.0, 4.0]), empty=7)[0].tolist() == [1, 7, 6]


@each_version
def test_a_saved_graph(folder):
    graph = keyreduce.SparseGraph.from_tensors(torch.load(folder / "graph.pt"))
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    out = keyreduce.rspmm(graph, torch.tensor([10.0, 100.0]), x)
    assert out.tolist() == [300, 0, 210]
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [10, 100, 100]
    assert graph.schedule(8) == (2, 2)


@each_version
def test_a_saved_hag(folder):
    hag = keyreduce.hag.Hag.from_tensors(torch.load(folder / "hag.pt"))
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
def test_saved_models(folder):
    inputs, expected = torch.load(folder / "expected.pt")
    assert_all_close(load_scripted(folder / "scripted.pt")(*inputs), expected)
    assert_all_close(torch.export.load(folder / "exported.pt2").module()(*inputs), expected)
