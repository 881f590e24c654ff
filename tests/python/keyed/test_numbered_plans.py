"""`Plan.from_index` and `Plan.from_offsets`, which keep groups without rows."""

import pytest
import torch
from keyreduce import Plan
from support.assertions import assert_close, assert_same, raises
from torch.fx.experimental.proxy_tensor import make_fx

X = torch.tensor([1.0, 2.0, 4.0])
OFFSETS = torch.tensor([0, 0, 1, 1, 3, 3])


def open_plan(offsets):
    """Give the plan that a GPU or a trace makes, which has not read the last offset."""
    return Plan.from_tensors(make_fx(lambda o: Plan.from_offsets(o).tensors())(offsets)(offsets))


MAKERS = {
    "index": lambda offsets: Plan.from_index(offsets.new_tensor([1, 3, 3]), 5),
    "offsets": Plan.from_offsets,
    "offsets_and_rows": lambda offsets: Plan.from_offsets(offsets, 3),
    "open": open_plan,
}


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_every_member(maker, dtype, device):
    offsets, x = OFFSETS.to(device, dtype, copy=True), X.to(device)
    plan = MAKERS[maker](offsets)
    offsets.zero_()
    assert_same(plan.keys, torch.arange(5)[:, None])
    assert (plan.counts.tolist(), plan.inverse.tolist()) == ([0, 1, 0, 2, 0], [1, 3, 3])
    assert plan.reduce(x)[0].tolist() == [0, 1, 0, 6, 0]
    assert plan.reduce(x, "max", empty=-7)[0].tolist() == [-7, 1, -7, 4, -7]
    assert plan.reduce(x, "argmax", empty=0.5)[0].tolist() == [-1, 0, -1, 2, -1]
    assert plan.broadcast(10 * plan.keys[:, 0]).tolist() == [10, 30, 30]
    assert_close(plan.softmax(x.log()), [1, 1 / 3, 2 / 3])
    assert plan.gradient_keys == []


def test_only_a_plan_without_its_number_of_rows_has_the_second_format():
    versions = [MAKERS[name](OFFSETS).tensors()[0].shape[2] for name in MAKERS]
    assert versions == [1, 1, 1, 2]


def test_no_groups_and_no_rows():
    for plan in (Plan.from_index(OFFSETS[:0], 0), Plan.from_offsets(OFFSETS[:1])):
        assert plan.reduce(X[:0], "prod")[0].shape == plan.softmax(X[:0]).shape == (0,)
    assert Plan.from_offsets(OFFSETS[:2]).reduce_many(X[:0], ["min", "std"], 3) == [3, 3]


@pytest.mark.parametrize("given", ["index", "offsets"])
def test_no_exported_size_depends_on_the_data(given):
    class Model(torch.nn.Module):
        def forward(self, x, ids):
            plan = Plan.from_index(ids, 5) if given == "index" else Plan.from_offsets(ids)
            return plan.softmax(x), *plan.reduce_many(x, ["mean", "max", "argmin"], -1)

    rows = {0: torch.export.Dim("rows")}
    first, second = {
        "index": (torch.tensor([1, 3, 3]), torch.tensor([4, 0, 4, 2])),
        "offsets": (OFFSETS, torch.tensor([0, 2, 2, 3, 4, 4])),
    }[given]
    shapes = rows, rows if given == "index" else None
    program = torch.export.export(Model(), (X, first), dynamic_shapes=shapes).run_decompositions()
    assert [name for name in map(str, program.range_constraints) if name.startswith("u")] == []
    x = torch.randn(4)
    assert_same(program.module()(x, second), Model()(x, second))


@pytest.mark.host_errors
@pytest.mark.parametrize(
    ("call", "kind", "fragments"),
    [
        (lambda: Plan.from_index(OFFSETS, 3), IndexError, ["from_index: index", "[0, 3)"]),
        (lambda: Plan.from_index(OFFSETS, -1), ValueError, ["num_groups", "-1"]),
        (lambda: Plan.from_index(OFFSETS, 2**47), ValueError, ["num_groups", "memory"]),
        (lambda: Plan.from_index(X, 5), TypeError, ["index", "float32"]),
        (lambda: Plan.from_offsets(OFFSETS[:0]), ValueError, ["offsets", "empty"]),
        (lambda: Plan.from_offsets(OFFSETS + 1), ValueError, ["from_offsets: offsets", "got 1"]),
        (lambda: Plan.from_offsets(-OFFSETS), ValueError, ["from_offsets: offsets", "got -1"]),
        (lambda: Plan.from_offsets(OFFSETS, 4), ValueError, ["offsets", "the 4 rows"]),
        (lambda: Plan.from_offsets(OFFSETS, 3.0), TypeError, ["num_rows", "float"]),
        (lambda: Plan.from_offsets(OFFSETS).reduce(X[:2]), ValueError, ["values", "3 rows"]),
        (lambda: open_plan(OFFSETS).reduce(X[:2]), ValueError, ["offsets", "the 2 rows"]),
        (lambda: open_plan(OFFSETS).softmax(X[:2]), ValueError, ["offsets", "the 2 rows"]),
        (lambda: open_plan(OFFSETS).reduce(X.half(), empty=1e6), ValueError, ["reduce: empty"]),
    ],
)
def test_bad_input(call, kind, fragments):
    with raises(kind, *fragments):
        call()
